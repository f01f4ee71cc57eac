"""The metric embedding `f(x) = φ(Aᵀx)`: its loss, its training and its bounds."""
