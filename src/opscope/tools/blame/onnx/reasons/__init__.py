"""Why a segment differs from the reference."""
