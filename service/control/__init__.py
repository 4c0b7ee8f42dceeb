"""Control: the router's draws and estimates, the plan behind them, and the other `serve` processes."""
