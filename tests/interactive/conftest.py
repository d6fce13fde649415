import io

import pytest

from ppl.cli.main import main


@pytest.fixture
def piped(capsys, monkeypatch, tmp_path):
    """What the REPL prints for some input. It fails exactly if a `complaint` is expected."""
    monkeypatch.chdir(tmp_path)

    def run(text, complaint=None, arguments=()):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode(errors="surrogateescape"))))
        status, (out, err) = main(list(arguments)), capsys.readouterr()
        assert "Traceback" not in err and status == (complaint is not None), err
        assert complaint is None or complaint in err
        return out

    return run
