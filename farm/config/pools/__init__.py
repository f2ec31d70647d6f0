"""The `[pools.NAME]` tables of `config.toml`, one module for each kind."""
