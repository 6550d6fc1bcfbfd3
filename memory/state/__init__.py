"""An open store: its cached walls, the rules over them, and the frame of every read and write."""
