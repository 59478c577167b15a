"""How well a flagging method finds patches."""
