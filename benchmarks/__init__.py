"""Speed, memory and live behaviour. Run each from the checkout's root: python -m benchmarks.NAME"""
