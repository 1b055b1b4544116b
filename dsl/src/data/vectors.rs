//! [`Data`] for glam's types.

use glam::*;

use super::standard::uniform;
use super::*;

macro_rules! types {
    ($($classes:tt $make:ident $fields:tt: $($ty:ident $part:ident),*;)*) => {
        $($(uniform!([] $ty, stringify!($ty), &$classes, $part, $fields, $ty::$make);)*)*

        /// Every type, so that the library can find one from another.
        pub const VECTORS: &[&Declaration] = &[$($(&$ty::DECLARATION,)*)*];
    };
}

types! {
    ["Vec2", "Vector"] new [x y]: Vec2 f32, DVec2 f64, IVec2 i32, UVec2 u32, BVec2 bool;
    ["Vec3", "Vector"] new [x y z]: Vec3 f32, Vec3A f32, DVec3 f64, IVec3 i32, UVec3 u32, BVec3 bool;
    ["Vec4", "Vector"] new [x y z w]: Vec4 f32, DVec4 f64, IVec4 i32, UVec4 u32, BVec4 bool;
    ["Quat", "Vector"] from_xyzw [x y z w]: Quat f32, DQuat f64;
    ["Mat2", "Matrix"] from_cols [x_axis y_axis]: Mat2 Vec2, DMat2 DVec2;
    ["Mat3", "Matrix"] from_cols [x_axis y_axis z_axis]: Mat3 Vec3, Mat3A Vec3A, DMat3 DVec3;
    ["Mat4", "Matrix"] from_cols [x_axis y_axis z_axis w_axis]: Mat4 Vec4, DMat4 DVec4;
}
