"""The ops as plain float64 loops: the specification that both backends are held to."""
