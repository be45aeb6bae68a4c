"""Products with history: which rows came and went in a refresh, where they lie, and the edits behind that."""
