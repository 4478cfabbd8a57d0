"""Leaving out the unknown elements that tell nothing about the others (Shachter 1986).

An *unused* element is in no term, while others of its variable are. A *barren* one is only in its own
terms, which sum to one, and in those of other barren elements. It is drawn ancestrally for each kept draw.
Left in, a barren outcome and its latent class can hold each other still.
"""
