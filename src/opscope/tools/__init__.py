"""One folder per command, with its public function (`api`), its `result` and the result's `text`."""
