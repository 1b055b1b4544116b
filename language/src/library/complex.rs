//! num-complex's numbers.

pub const TREE: &[u8] = nestrel_macros::library! {
    #[also(c64)]
    fn c32(re: _, im: _) -> _ { complex(re, im) }

    impl Complex {
        fn new(re: _, im: _) -> _ { complex(re, im) }
        fn zero() -> _ { zero_owner() }
        fn one() -> _ { zero_owner() + 1 }
        fn i() -> _ { complex(zero_owner().re, 1) }
        fn from_polar(length: _, angle: _) -> _ { complex(length * angle.cos(), length * angle.sin()) }
        fn cis(angle: _) -> _ { complex(angle.cos(), angle.sin()) }

        fn add(self, other: _) -> _ {
            if is_scalar(self) { complex(self + other.re, other.im) } else if is_scalar(other) { other + self } else { each_field(self, other, |a, b| a + b) }
        }
        fn sub(self, other: _) -> _ {
            if is_scalar(self) { complex(self - other.re, 0 - other.im) } else if is_scalar(other) { complex(self.re - other, self.im) } else { each_field(self, other, |a, b| a - b) }
        }
        #[also(scale)]
        fn mul(self, other: _) -> _ {
            if is_scalar(self) || is_scalar(other) {
                each_field(self, other, |a, b| a * b)
            } else {
                complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)
            }
        }
        #[also(unscale)]
        fn div(self, other: _) -> _ {
            if is_scalar(other) { each_field(self, |a| a / other) } else { self * other.conj() / other.norm_sqr() }
        }
        fn neg(self) -> _ { each_field(self, |a| -a) }
        fn conj(&self) -> _ { complex(self.re, -self.im) }
        fn inv(&self) -> _ { self.conj() / self.norm_sqr() }
        fn norm_sqr(&self) -> _ { self.re * self.re + self.im * self.im }
        #[also(abs)]
        fn norm(self) -> _ { self.re.hypot(self.im) }
        fn l1_norm(&self) -> _ { self.re.abs() + self.im.abs() }
        fn arg(self) -> _ { self.im.atan2(self.re) }
        fn to_polar(self) -> _ { (self.norm(), self.arg()) }
        fn is_nan(self) -> _ { self.re.is_nan() | self.im.is_nan() }
        fn is_finite(self) -> _ { self.re.is_finite() & self.im.is_finite() }

        fn exp(self) -> _ { Complex::from_polar(self.re.exp(), self.im) }
        fn ln(self) -> _ { complex(self.norm().ln(), self.arg()) }
        fn sqrt(self) -> _ {
            let large = ((self.norm() + self.re.abs()) * 0.5).sqrt();
            let small = pick(large == 0, large, self.im.abs() / (2 * large));
            if self.re >= 0 { complex(large, small.copysign(self.im)) } else { complex(small, large.copysign(self.im)) }
        }
        fn powf(self, exponent: _) -> _ { Complex::from_polar(self.norm().powf(exponent), self.arg() * exponent) }
        fn powc(self, exponent: _) -> _ {
            if exponent.norm_sqr() == 0 { complex(like(self.re, 1), 0) } else { (exponent * self.ln()).exp() }
        }
        fn powu(&self, exponent: _) -> _ {
            let (mut product, mut square) = (complex(like(self.re, 1), 0), *self);
            for bit in 0..32 - exponent.leading_zeros() {
                if bit > 0 { square = square * square; }
                if (exponent >> bit) & 1 == 1 { product = product * square; }
            }
            product
        }
        fn powi(&self, exponent: _) -> _ { (if exponent < 0 { self.inv() } else { *self }).powu(exponent.unsigned_abs()) }
        fn sin(self) -> _ { complex(self.re.sin() * self.im.cosh(), self.re.cos() * self.im.sinh()) }
        fn cos(self) -> _ { complex(self.re.cos() * self.im.cosh(), -self.re.sin() * self.im.sinh()) }
        fn tan(self) -> _ { self.sin() / self.cos() }
        fn sinh(self) -> _ { complex(self.re.sinh() * self.im.cos(), self.re.cosh() * self.im.sin()) }
        fn cosh(self) -> _ { complex(self.re.cosh() * self.im.cos(), self.re.sinh() * self.im.sin()) }
        fn tanh(self) -> _ { self.sinh() / self.cosh() }
    }
};
