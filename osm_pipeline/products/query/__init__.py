"""Works out from a query what it reads, and how far a change of that reaches. It needs no store."""
