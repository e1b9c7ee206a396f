"""A dealer's proof that its shared update has a norm within a public bound.

`dealer.prove` makes it, `holder.receive` and `holder.check` query a share of it, and
`verdict.judge` decides. protocols/proof.md has the construction, in the same words.
"""
