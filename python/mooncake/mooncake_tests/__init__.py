"""The tests of the drop-in. engines/test_mooncake.py compares it with Mooncake."""
