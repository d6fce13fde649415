"""Machine code: kernels that serve every model, and functions generated for one."""
