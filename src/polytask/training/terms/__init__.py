"""How each term of the model is learnt."""
