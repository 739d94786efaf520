"""What every layer uses: errors, files, limits, progress and the version."""
