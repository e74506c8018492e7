# Raw scores and closed-set identification: the top candidate is always returned.
{}
