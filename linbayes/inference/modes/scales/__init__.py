"""The rules that set σ, ν and τ for a mode."""
