"""Control: the router's draws and estimates, and the plan behind them."""
