"""Running attacks under the protocol, and keeping the results."""
