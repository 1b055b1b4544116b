//! The free functions, and the methods of scalars and of any value that are made of others.

pub const TREE: &[u8] = nestrel_macros::library! {
    fn drop(_: _) {}
    fn identity(x: _) -> _ { x }
    fn swap(a: _, b: _) { exchange(a, b) }
    fn replace(place: _, new: _) -> _ { let old = *place; *place = new; old }
    fn take(place: _) -> _ { replace(place, default_result()) }
    fn min(a: _, b: _) -> _ { a.min(b) }
    fn max(a: _, b: _) -> _ { a.max(b) }
    fn from_fn(f: _) -> _ { array_from(length(&zero_result()), f) }

    impl Any {
        #[also(to_owned)]
        fn clone(&self) -> _ { *self }
        fn default() -> _ { default_result() }
        fn from(x: _) -> _ { convert(x) }
        fn into(self) -> _ { convert(self) }
        fn cmp(&self, other: _) -> _ { ordering(self, other, "cmp") }
        fn partial_cmp(&self, other: _) -> _ { ordering(self, other, "partial_cmp") }
        fn min(self, other: _) -> _ { if self.cmp(&other).is_gt() { other } else { self } }
        fn max(self, other: _) -> _ { if self.cmp(&other).is_gt() { self } else { other } }
        fn clamp(self, least: _, most: _) -> _ {
            require(least <= most, "`clamp` needs `min <= max`");
            self.max(least).min(most)
        }
    }

    impl Scalar {
        fn zero() -> _ { zero_owner() }
        fn one() -> _ { like(zero_owner(), 1) }
        #[also(from_f64, from_usize)]
        fn from_f32(x: _) -> _ { like(zero_owner(), x) }
        fn from_bits(bits: _) -> _ { with_bits(zero_owner(), bits) }
        #[also(try_from)]
        fn try_into(self) -> _ {
            let narrow = like(zero_result(), self);
            ok_if((like(self, narrow) == self) & ((narrow < 0) == (self < 0)), narrow, ())
        }

        fn then(self, f: _) -> _ { if self { Some(f()) } else { None } }
        fn then_some(self, x: _) -> _ { some_if(self, x) }

        /// A float's bits with all but the sign flipped where it is negative, which are in its order.
        fn rank(self) -> _ {
            let bits = self.to_bits().cast_signed();
            bits ^ ((bits >> (8 * bytes_in(bits) - 1)).cast_unsigned() >> 1u32).cast_signed()
        }
        fn total_cmp(self, other: _) -> _ { self.rank().cmp(&other.rank()) }

        fn checked_add(self, other: _) -> _ { some_if(!self.overflowing_add(other).1, self.saturating_add(other)) }
        fn checked_sub(self, other: _) -> _ {
            let fits = if is_signed(self) { !self.overflowing_sub(other).1 } else { self >= other };
            some_if(fits, self.saturating_sub(other))
        }
        fn checked_mul(self, other: _) -> _ { some_if(!self.overflowing_mul(other).1, self.wrapping_mul(other)) }
        fn checked_neg(self) -> _ { like(self, 0).checked_sub(self) }
        fn checked_abs(self) -> _ { some_if(self.wrapping_abs() >= 0, self.wrapping_abs()) }
        fn divides(self, x: _) -> _ {
            if is_signed(self) { (self != 0) & ((self != -1) | (x >= 0) | (x.wrapping_neg() > 0)) } else { self != 0 }
        }
        fn checked_div(self, other: _) -> _ { if other.divides(self) { Some(self / other) } else { None } }
        fn checked_rem(self, other: _) -> _ { if other.divides(self) { Some(self % other) } else { None } }
        fn checked_ilog2(self) -> _ { if self > 0 { Some(self.ilog2()) } else { None } }
        fn checked_shl(self, by: _) -> _ { some_if((by as usize) < 8 * bytes_in(self), self.wrapping_shl(by)) }
        fn checked_shr(self, by: _) -> _ { some_if((by as usize) < 8 * bytes_in(self), self.wrapping_shr(by)) }
        fn checked_add_signed(self, other: _) -> _ {
            let sum = self.wrapping_add_signed(other);
            some_if((sum < self) == (other < 0), self.saturating_add_signed(other))
        }
        fn checked_pow(self, exponent: _) -> _ {
            let (mut product, mut square, mut rest) = (like(self, 1), self, exponent);
            while rest > 0 {
                if rest & 1 == 1 { product = product.checked_mul(square)?; }
                rest >>= 1u32;
                if rest > 0 { square = square.checked_mul(square)?; }
            }
            Some(product)
        }

        fn bits(self) -> _ { if is_float(self) { self.to_bits() as u64 } else { self as u64 } }
        #[also(to_ne_bytes)]
        fn to_le_bytes(self) -> _ { array_from(bytes_in(self), |at| (self.bits() >> (8 * at)) as u8) }
        fn to_be_bytes(self) -> _ { array_from(bytes_in(self), |at| (self.bits() >> (8 * (bytes_in(self) - 1 - at))) as u8) }
        #[also(from_ne_bytes)]
        fn from_le_bytes(bytes: _) -> _ { joined(bytes.iter().rev()) }
        fn from_be_bytes(bytes: _) -> _ { joined(bytes.iter()) }

        fn is_ascii_digit(self) -> _ { (self >= b'0') & (self <= b'9') }
        fn is_ascii_lowercase(self) -> _ { (self >= b'a') & (self <= b'z') }
        fn is_ascii_uppercase(self) -> _ { (self >= b'A') & (self <= b'Z') }
        fn is_ascii_alphabetic(self) -> _ { self.is_ascii_lowercase() | self.is_ascii_uppercase() }
        fn is_ascii_alphanumeric(self) -> _ { self.is_ascii_alphabetic() | self.is_ascii_digit() }
        fn is_ascii_whitespace(self) -> _ { matches!(self, b' ' | b'\t' | b'\n' | b'\x0c' | b'\r') }
        fn to_ascii_lowercase(self) -> _ { pick(self.is_ascii_uppercase(), self + 32, self) }
        fn to_ascii_uppercase(self) -> _ { pick(self.is_ascii_lowercase(), self - 32, self) }

        fn fetch_add(&mut self, x: _) -> _ { let old = *self; *self = old + x; old }
        fn fetch_sub(&mut self, x: _) -> _ { let old = *self; *self = old - x; old }
        fn fetch_and(&mut self, x: _) -> _ { let old = *self; *self = old & x; old }
        fn fetch_or(&mut self, x: _) -> _ { let old = *self; *self = old | x; old }
        fn fetch_xor(&mut self, x: _) -> _ { let old = *self; *self = old ^ x; old }
        fn fetch_min(&mut self, x: _) -> _ { let old = *self; *self = old.min(x); old }
        fn fetch_max(&mut self, x: _) -> _ { let old = *self; *self = old.max(x); old }
        fn compare_exchange(&mut self, current: _, new: _) -> _ {
            let old = *self;
            *self = if old == current { new } else { old };
            ok_if(old == current, old, old)
        }
    }

    /// The number with these bytes, of which the highest is first.
    fn joined(bytes: _) -> _ {
        let (own, bits) = (zero_owner(), bytes.fold(0u64, |bits, byte| bits << 8u32 | *byte as u64));
        if is_float(own) { with_bits(own, like(own.to_bits(), bits)) } else { like(own, bits) }
    }
};
