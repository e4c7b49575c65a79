"""The rows of the benchmark. Each public function takes the `Settings` and yields its `Case`s."""
