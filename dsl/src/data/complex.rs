//! [`Data`] for complex numbers.

use num_complex::Complex;

use super::standard::uniform;
use super::*;

uniform!([T: Data] Complex<T>, "Complex", &["Complex"], T, [re im], Complex::new);
