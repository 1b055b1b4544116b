"""The references and the peers of the group `programs`, by the names in ../../programs."""

from . import attention, dependent, gradients, irregular, models, ordinary, products, regular

PROGRAMS = {
    **regular.PROGRAMS,
    **attention.PROGRAMS,
    **models.PROGRAMS,
    **irregular.PROGRAMS,
    **dependent.PROGRAMS,
    **products.PROGRAMS,
    **ordinary.PROGRAMS,
    **gradients.PROGRAMS,
}
