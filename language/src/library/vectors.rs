//! glam's vectors.

pub const TREE: &[u8] = nestrel_macros::library! {
    #[also(dvec2, ivec2, uvec2)]
    fn vec2(x: _, y: _) -> _ { made((x, y), "Vec") }
    #[also(vec3a, dvec3, ivec3, uvec3)]
    fn vec3(x: _, y: _, z: _) -> _ { made((x, y, z), "Vec") }
    #[also(dvec4, ivec4, uvec4)]
    fn vec4(x: _, y: _, z: _, w: _) -> _ { made((x, y, z, w), "Vec") }

    impl Vector {
        fn splat(x: _) -> _ { each_field(zero_owner(), |_| x) }
        #[also(from_slice)]
        fn from_array(all: _) -> _ {
            let mut all = all[..fields(zero_owner()).len()].iter();
            each_field(zero_owner(), |_| *all.next().inner())
        }
        fn select(mask: _, a: _, b: _) -> _ { each_field(a, b, mask, |a, b, holds| pick(holds, a, b)) }
        fn to_array(&self) -> _ { array_from(fields(self).len(), |k| fields(self)[k]) }
        fn write_to_slice(self, all: _) { copy_into(&mut all[..fields(self).len()], &self.to_array()) }
        fn map(self, f: _) -> _ { each_field(self, f) }
        fn with_x(self, x: _) -> _ { let mut new = self; new.x = x; new }
        fn with_y(self, y: _) -> _ { let mut new = self; new.y = y; new }
        fn with_z(self, z: _) -> _ { let mut new = self; new.z = z; new }
        fn with_w(self, w: _) -> _ { let mut new = self; new.w = w; new }
        #[also(as_vec3, as_vec3a, as_vec4, to_vec3, to_vec3a, as_quat)]
        fn as_vec2(self) -> _ { each_field(self, |a| a as f32) }
        #[also(as_dvec3, as_dvec4, as_dquat)]
        fn as_dvec2(self) -> _ { each_field(self, |a| a as f64) }
        #[also(as_ivec3, as_ivec4)]
        fn as_ivec2(self) -> _ { each_field(self, |a| a as i32) }
        #[also(as_uvec3, as_uvec4)]
        fn as_uvec2(self) -> _ { each_field(self, |a| a as u32) }

        fn add(self, other: _) -> _ { each_field(self, other, |a, b| a + b) }
        fn sub(self, other: _) -> _ { each_field(self, other, |a, b| a - b) }
        fn mul(self, other: _) -> _ { each_field(self, other, |a, b| a * b) }
        fn div(self, other: _) -> _ { each_field(self, other, |a, b| a / b) }
        fn rem(self, other: _) -> _ { each_field(self, other, |a, b| a % b) }
        fn bitand(self, other: _) -> _ { each_field(self, other, |a, b| a & b) }
        fn bitor(self, other: _) -> _ { each_field(self, other, |a, b| a | b) }
        fn bitxor(self, other: _) -> _ { each_field(self, other, |a, b| a ^ b) }
        fn shl(self, other: _) -> _ { each_field(self, other, |a, b| a << b) }
        fn shr(self, other: _) -> _ { each_field(self, other, |a, b| a >> b) }
        fn neg(self) -> _ { each_field(self, |a| -a) }
        fn not(self) -> _ { each_field(self, |a| !a) }
        fn cmpeq(self, other: _) -> _ { each_field(self, other, |a, b| a == b) }
        fn cmpne(self, other: _) -> _ { each_field(self, other, |a, b| a != b) }
        fn cmplt(self, other: _) -> _ { each_field(self, other, |a, b| a < b) }
        fn cmple(self, other: _) -> _ { each_field(self, other, |a, b| a <= b) }
        fn cmpgt(self, other: _) -> _ { each_field(self, other, |a, b| a > b) }
        fn cmpge(self, other: _) -> _ { each_field(self, other, |a, b| a >= b) }
        fn abs(self) -> _ { each_field(self, |a| a.abs()) }
        fn signum(self) -> _ { each_field(self, |a| a.signum()) }
        fn floor(self) -> _ { each_field(self, |a| a.floor()) }
        fn ceil(self) -> _ { each_field(self, |a| a.ceil()) }
        fn round(self) -> _ { each_field(self, |a| a.round()) }
        fn trunc(self) -> _ { each_field(self, |a| a.trunc()) }
        fn fract(self) -> _ { each_field(self, |a| a.fract()) }
        fn exp(self) -> _ { each_field(self, |a| a.exp()) }
        fn exp2(self) -> _ { each_field(self, |a| a.exp2()) }
        fn ln(self) -> _ { each_field(self, |a| a.ln()) }
        fn log2(self) -> _ { each_field(self, |a| a.log2()) }
        fn sqrt(self) -> _ { each_field(self, |a| a.sqrt()) }
        fn sin(self) -> _ { each_field(self, |a| a.sin()) }
        fn cos(self) -> _ { each_field(self, |a| a.cos()) }
        fn recip(self) -> _ { each_field(self, |a| a.recip()) }
        fn copysign(self, other: _) -> _ { each_field(self, other, |a, b| a.copysign(b)) }
        fn powf(self, other: _) -> _ { each_field(self, other, |a, b| a.powf(b)) }
        fn div_euclid(self, other: _) -> _ { each_field(self, other, |a, b| a.div_euclid(b)) }
        fn rem_euclid(self, other: _) -> _ { each_field(self, other, |a, b| a.rem_euclid(b)) }
        fn wrapping_add(self, other: _) -> _ { each_field(self, other, |a, b| a.wrapping_add(b)) }
        fn wrapping_sub(self, other: _) -> _ { each_field(self, other, |a, b| a.wrapping_sub(b)) }
        fn wrapping_mul(self, other: _) -> _ { each_field(self, other, |a, b| a.wrapping_mul(b)) }
        fn saturating_add(self, other: _) -> _ { each_field(self, other, |a, b| a.saturating_add(b)) }
        fn saturating_sub(self, other: _) -> _ { each_field(self, other, |a, b| a.saturating_sub(b)) }
        fn fract_gl(self) -> _ { self - self.floor() }
        fn mul_add(self, b: _, c: _) -> _ { each_field(self, b, c, |a, b, c| a.mul_add(b, c)) }
        fn min(self, other: _) -> _ { each_field(self, other, lesser) }
        fn max(self, other: _) -> _ { each_field(self, other, greater) }
        fn clamp(self, least: _, most: _) -> _ { self.max(least).min(most) }
        fn saturate(self) -> _ { each_field(self, |a| lesser(greater(a, 0), 1)) }
        fn step(self, other: _) -> _ { each_field(self, other, |edge, a| like(a, !(a < edge))) }
        fn is_nan_mask(self) -> _ { each_field(self, |a| a.is_nan()) }
        fn is_nan(self) -> _ { self.is_nan_mask().any() }
        fn is_finite(self) -> _ { each_field(self, |a| a.is_finite()).all() }
        fn abs_diff_eq(self, other: _, most: _) -> _ { (self - other).abs().cmple(most).all() }

        fn any(self) -> _ { fold_fields(self, |a, b| a | b) }
        fn all(self) -> _ { fold_fields(self, |a, b| a & b) }
        fn min_element(self) -> _ { fold_fields(self, lesser) }
        fn max_element(self) -> _ { fold_fields(self, greater) }
        fn min_position(self) -> _ { self.to_array().iter().position(|a| *a == self.min_element()).unwrap_or(0usize) }
        fn max_position(self) -> _ { self.to_array().iter().position(|a| *a == self.max_element()).unwrap_or(0usize) }
        fn element_sum(self) -> _ { fold_fields(self, |a, b| a + b) }
        fn element_product(self) -> _ { fold_fields(self, |a, b| a * b) }
        fn dot(self, other: _) -> _ { each_field(self, other, |a, b| a * b).element_sum() }
        fn length_squared(self) -> _ { self.dot(self) }
        fn length(self) -> _ { self.dot(self).sqrt() }
        fn length_recip(self) -> _ { self.length().recip() }
        fn distance(self, other: _) -> _ { (self - other).length() }
        fn distance_squared(self, other: _) -> _ { (self - other).length_squared() }

        fn normalize(self) -> _ { self * self.length_recip() }
        fn try_normalize(self) -> _ {
            let scale = self.length_recip();
            some_if(scale.is_finite() & (scale > 0), self * scale)
        }
        fn normalize_or(self, other: _) -> _ { self.try_normalize().unwrap_or(other) }
        fn normalize_or_zero(self) -> _ { self.normalize_or(each_field(self, |a| like(a, 0))) }
        fn is_normalized(self) -> _ { (self.length_squared() - 1).abs() <= 2e-4 }
        fn with_length(self, length: _) -> _ { length * (self / self.length()) }
        fn clamp_length_max(self, most: _) -> _ { if self.length_squared() > most * most { self.with_length(most) } else { self } }
        fn clamp_length_min(self, least: _) -> _ { if self.length_squared() < least * least { self.with_length(least) } else { self } }
        fn clamp_length(self, least: _, most: _) -> _ { self.clamp_length_min(least).clamp_length_max(most) }
        fn project_onto(self, other: _) -> _ { other * self.dot(other) * other.dot(other).recip() }
        fn project_onto_normalized(self, other: _) -> _ { other * self.dot(other) }
        fn reject_from(self, other: _) -> _ { self - self.project_onto(other) }
        fn reject_from_normalized(self, other: _) -> _ { self - self.project_onto_normalized(other) }
        fn lerp(self, other: _, share: _) -> _ { self * (1 - share) + other * share }
        fn midpoint(self, other: _) -> _ { (self + other) * 0.5 }
        fn move_towards(self, other: _, most: _) -> _ {
            let way = other - self;
            if (way.length() <= most) | (way.length() <= 1e-4) { other } else { self + way / way.length() * most }
        }
        fn reflect(self, normal: _) -> _ { self - 2 * self.dot(normal) * normal }
        fn refract(self, normal: _, ratio: _) -> _ {
            let cosine = normal.dot(self);
            let square = 1 - ratio * ratio * (1 - cosine * cosine);
            if square >= 0 { ratio * self - (ratio * cosine + square.sqrt()) * normal } else { each_field(self, |a| like(a, 0)) }
        }
        fn angle_between(self, other: _) -> _ {
            let cosine = self.dot(other) / (self.length_squared() * other.length_squared()).sqrt();
            cosine.clamp(-1, 1).acos()
        }
    }

    fn lesser(a: _, b: _) -> _ { pick(a < b, a, b) }
    fn greater(a: _, b: _) -> _ { pick(a > b, a, b) }

    impl Vec2 {
        fn new(x: _, y: _) -> _ { vec2(x, y) }
        fn from_angle(angle: _) -> _ { vec2(angle.cos(), angle.sin()) }
        fn extend(self, z: _) -> _ { vec3(self.x, self.y, z) }
        fn perp(self) -> _ { vec2(-self.y, self.x) }
        fn perp_dot(self, other: _) -> _ { self.x * other.y - self.y * other.x }
        fn rotate(self, other: _) -> _ { vec2(self.x * other.x - self.y * other.y, self.y * other.x + self.x * other.y) }
        fn to_angle(self) -> _ { self.y.atan2(self.x) }
        fn angle_to(self, other: _) -> _ { self.angle_between(other) * self.perp_dot(other).signum() }
    }

    impl Vec3 {
        fn new(x: _, y: _, z: _) -> _ { vec3(x, y, z) }
        fn extend(self, w: _) -> _ { vec4(self.x, self.y, self.z, w) }
        fn truncate(self) -> _ { vec2(self.x, self.y) }
        fn cross(self, other: _) -> _ { self.yzx() * other.zxy() - other.yzx() * self.zxy() }
        fn rotate_axis(self, axis: _, angle: _) -> _ { Quat::from_axis_angle(axis, angle) * self }
        fn any_orthogonal_vector(self) -> _ {
            if self.x.abs() > self.y.abs() { vec3(-self.z, 0, self.x) } else { vec3(0, self.z, -self.y) }
        }
        fn any_orthonormal_vector(self) -> _ { self.any_orthonormal_pair().1 }
        /// The basis of Duff and others, which has no branch.
        fn any_orthonormal_pair(self) -> _ {
            let (x, y, sign) = (self.x, self.y, self.z.signum());
            let scale = -1 / (sign + self.z);
            let mixed = x * y * scale;
            (vec3(1 + sign * x * x * scale, sign * mixed, -sign * x), vec3(mixed, sign + y * y * scale, -y))
        }
    }

    impl Vec4 {
        fn new(x: _, y: _, z: _, w: _) -> _ { vec4(x, y, z, w) }
        fn truncate(self) -> _ { self.xyz() }
        fn project(self) -> _ { self.xyz() / self.w }
    }
};
