"""Groups of options that several commands share, so that each has one name and one meaning."""
