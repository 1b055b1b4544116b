//! glam's quaternions, and its matrices, whose fields are their columns.

pub const TREE: &[u8] = nestrel_macros::library! {
    #[also(dquat)]
    fn quat(x: _, y: _, z: _, w: _) -> _ { made((x, y, z, w), "Quat") }
    fn mat2(x: _, y: _) -> _ { made((x, y), "Mat") }
    fn mat3(x: _, y: _, z: _) -> _ { made((x, y, z), "Mat") }
    fn mat4(x: _, y: _, z: _, w: _) -> _ { made((x, y, z, w), "Mat") }

    /// The vector of as many fields as `model` has, from their positions.
    fn vector_from(model: _, f: _) -> _ {
        let mut next = each_below(fields(model).len()).iter();
        each_field(model, |_| f(*next.next().inner()))
    }

    fn about(axis: _, angle: _) -> _ { vector_from(vec3(angle, angle, angle), |k| like(angle, k == axis)) }

    impl Quat {
        fn from_xyzw(x: _, y: _, z: _, w: _) -> _ { quat(x, y, z, w) }
        fn from_vec4(v: _) -> _ { made(v, "Quat") }
        fn from_axis_angle(axis: _, angle: _) -> _ { made((axis * (angle * 0.5).sin()).extend((angle * 0.5).cos()), "Quat") }
        fn from_scaled_axis(v: _) -> _ {
            let angle = v.length();
            Quat::from_axis_angle(v / pick(angle == 0, like(angle, 1), angle), angle)
        }
        fn from_rotation_x(angle: _) -> _ { Quat::from_axis_angle(about(0usize, angle), angle) }
        fn from_rotation_y(angle: _) -> _ { Quat::from_axis_angle(about(1usize, angle), angle) }
        fn from_rotation_z(angle: _) -> _ { Quat::from_axis_angle(about(2usize, angle), angle) }
        fn identity(self) -> _ { quat(like(self.x, 0), 0, 0, 1) }
        #[also(inverse)]
        fn conjugate(self) -> _ { quat(-self.x, -self.y, -self.z, self.w) }
        fn mul(self, other: _) -> _ {
            if is_scalar(self) || is_scalar(other) {
                each_field(self, other, |a, b| a * b)
            } else if is_a(&other, "Quat") {
                self.mul_quat(other)
            } else {
                self.mul_vec3(other)
            }
        }
        fn mul_quat(self, other: _) -> _ {
            let (a, b) = (self.xyz(), other.xyz());
            made((b * self.w + a * other.w + a.cross(b)).extend(self.w * other.w - a.dot(b)), "Quat")
        }
        #[also(mul_vec3a)]
        fn mul_vec3(self, v: _) -> _ {
            let (axis, w) = (self.xyz(), self.w);
            v * (w * w - axis.dot(axis)) + axis * (v.dot(axis) * 2) + axis.cross(v) * (w * 2)
        }
        fn angle_between(self, other: _) -> _ { self.dot(other).abs().min(1).acos() * 2 }
        fn to_axis_angle(self) -> _ {
            let sine = self.xyz().length();
            if sine >= 1e-8 { (self.xyz() / sine, 2 * sine.atan2(self.w)) } else { (about(0usize, sine), like(sine, 0)) }
        }
        fn to_scaled_axis(self) -> _ { let (axis, angle) = self.to_axis_angle(); axis * angle }
        fn nearer(self, other: _) -> _ { if self.dot(other) < 0 { -other } else { other } }
        fn lerp(self, other: _, share: _) -> _ { (self * (1 - share) + self.nearer(other) * share).normalize() }
        fn slerp(self, other: _, share: _) -> _ {
            let cosine = self.dot(other).abs();
            if cosine > 0.9999999 {
                self.lerp(other, share)
            } else {
                let angle = cosine.acos();
                (self * (angle * (1 - share)).sin() + self.nearer(other) * (angle * share).sin()) / angle.sin()
            }
        }
    }

    impl Matrix {
        fn from_diagonal(v: _) -> _ { matrix_from(v, |column, row| if column == row { v[row] } else { like(v.x, 0) }) }
        #[also(from_cols_slice)]
        fn from_cols_array(all: _) -> _ {
            let model = zero_owner().x_axis;
            matrix_from(model, |column, row| all[column * fields(model).len() + row])
        }
        fn from_cols_array_2d(all: _) -> _ { matrix_from(zero_owner().x_axis, |column, row| all[column][row]) }
        fn to_cols_array(&self) -> _ {
            let n = fields(self).len();
            array_from(n * n, |k| self.col(k / n)[k % n])
        }
        fn to_cols_array_2d(&self) -> _ { array_from(fields(self).len(), |k| self.col(k).to_array()) }
        fn identity(self) -> _ { Matrix::from_diagonal(each_field(self.x_axis, |a| like(a, 1))) }
        fn col(&self, k: _) -> _ { self[k] }
        fn col_mut(&mut self, k: _) -> _ { &mut self[k] }
        fn row(&self, k: _) -> _ { vector_from(self.x_axis, |column| self[column][k]) }
        fn diagonal(&self) -> _ { vector_from(self.x_axis, |k| self[k][k]) }
        fn transpose(&self) -> _ { matrix_from(self.x_axis, |column, row| self[row][column]) }
        fn abs(&self) -> _ { each_field(self, |a| a.abs()) }
        fn abs_diff_eq(&self, other: _, most: _) -> _ {
            fold_fields(fields(each_field(self, other, |a, b| a.abs_diff_eq(b, most))), |a, b| a & b)
        }

        #[also(add_mat2, add_mat3, add_mat4)]
        fn add(self, other: _) -> _ { each_field(self, other, |a, b| a + b) }
        #[also(sub_mat2, sub_mat3, sub_mat4)]
        fn sub(self, other: _) -> _ { each_field(self, other, |a, b| a - b) }
        #[also(div_scalar)]
        fn div(self, other: _) -> _ { each_field(self, other, |a, b| a / b) }
        fn neg(self) -> _ { each_field(self, |a| -a) }
        #[also(mul_scalar, mul_vec2, mul_vec3, mul_vec3a, mul_vec4, mul_mat2, mul_mat3, mul_mat4)]
        fn mul(self, other: _) -> _ {
            if is_scalar(self) || is_scalar(other) {
                each_field(self, other, |a, b| a * b)
            } else if is_a(&other, "Matrix") {
                each_field(other, |column| self * column)
            } else {
                fold_fields(each_field(self, other, |column, share| column * share), |a, b| a + b)
            }
        }

        fn inverse(&self) -> _ { self.adjugate() * self.determinant().recip() }
        fn try_inverse(&self) -> _ { some_if(self.determinant() != 0, self.inverse()) }
        fn determinant(&self) -> _ { self.adjugate().row(0usize).dot(self.x_axis) }
    }

    fn matrix_from(model: _, f: _) -> _ {
        let column = |column| vector_from(model, |row| f(column, row));
        if is_a(&model, "Vec2") {
            mat2(column(0usize), column(1usize))
        } else if is_a(&model, "Vec3") {
            mat3(column(0usize), column(1usize), column(2usize))
        } else {
            mat4(column(0usize), column(1usize), column(2usize), column(3usize))
        }
    }

    impl Mat2 {
        fn from_cols(x: _, y: _) -> _ { mat2(x, y) }
        fn from_angle(angle: _) -> _ { mat2(Vec2::from_angle(angle), Vec2::from_angle(angle).perp()) }
        fn adjugate(&self) -> _ { mat2(-self.y_axis.perp(), self.x_axis.perp()).transpose() }
    }

    impl Mat3 {
        fn from_cols(x: _, y: _, z: _) -> _ { mat3(x, y, z) }
        fn from_mat4(m: _) -> _ { mat3(m.x_axis.xyz(), m.y_axis.xyz(), m.z_axis.xyz()) }
        fn from_quat(q: _) -> _ { mat3(q * about(0usize, q.w), q * about(1usize, q.w), q * about(2usize, q.w)) }
        fn from_axis_angle(axis: _, angle: _) -> _ { Mat3::from_quat(Quat::from_axis_angle(axis, angle)) }
        fn from_rotation_x(angle: _) -> _ { Mat3::from_quat(Quat::from_rotation_x(angle)) }
        fn from_rotation_y(angle: _) -> _ { Mat3::from_quat(Quat::from_rotation_y(angle)) }
        #[also(from_angle)]
        fn from_rotation_z(angle: _) -> _ { Mat3::from_quat(Quat::from_rotation_z(angle)) }
        fn from_scale(v: _) -> _ { Matrix::from_diagonal(v.extend(1)) }
        fn from_translation(v: _) -> _ { mat3(about(0usize, v.x), about(1usize, v.x), v.extend(1)) }
        fn transform_point2(&self, v: _) -> _ { self.transform_vector2(v) + self.z_axis.xy() }
        fn transform_vector2(&self, v: _) -> _ { self.x_axis.xy() * v.x + self.y_axis.xy() * v.y }
        fn adjugate(&self) -> _ {
            let (x, y, z) = (self.x_axis, self.y_axis, self.z_axis);
            mat3(y.cross(z), z.cross(x), x.cross(y)).transpose()
        }
    }

    impl Mat4 {
        fn from_cols(x: _, y: _, z: _, w: _) -> _ { mat4(x, y, z, w) }
        fn from_mat3_translation(m: _, v: _) -> _ { mat4(m.x_axis.extend(0), m.y_axis.extend(0), m.z_axis.extend(0), v.extend(1)) }
        fn from_mat3(m: _) -> _ { Mat4::from_mat3_translation(m, each_field(m.x_axis, |a| like(a, 0))) }
        fn from_quat(q: _) -> _ { Mat4::from_mat3(Mat3::from_quat(q)) }
        fn from_axis_angle(axis: _, angle: _) -> _ { Mat4::from_mat3(Mat3::from_axis_angle(axis, angle)) }
        fn from_rotation_x(angle: _) -> _ { Mat4::from_mat3(Mat3::from_rotation_x(angle)) }
        fn from_rotation_y(angle: _) -> _ { Mat4::from_mat3(Mat3::from_rotation_y(angle)) }
        fn from_rotation_z(angle: _) -> _ { Mat4::from_mat3(Mat3::from_rotation_z(angle)) }
        fn from_scale(v: _) -> _ { Matrix::from_diagonal(v.extend(1)) }
        fn from_translation(v: _) -> _ { Mat4::from_mat3_translation(mat3(v, v, v).identity(), v) }
        fn from_rotation_translation(q: _, v: _) -> _ { Mat4::from_mat3_translation(Mat3::from_quat(q), v) }
        fn from_scale_rotation_translation(scale: _, q: _, v: _) -> _ {
            Mat4::from_mat3_translation(each_field(Mat3::from_quat(q), scale, |column, by| column * by), v)
        }
        #[also(transform_vector3a)]
        fn transform_vector3(&self, v: _) -> _ { Mat3::from_mat4(self) * v }
        #[also(transform_point3a)]
        fn transform_point3(&self, v: _) -> _ { self.transform_vector3(v) + self.w_axis.xyz() }
        #[also(project_point3a)]
        fn project_point3(&self, v: _) -> _ { (*self * v.extend(1)).project() }
        /// Its rows come from the cross products of the upper three rows, by Laplace's expansion.
        fn adjugate(&self) -> _ {
            let (a, b, c, d) = (self.x_axis.xyz(), self.y_axis.xyz(), self.z_axis.xyz(), self.w_axis.xyz());
            let low = self.row(3usize);
            let (s, t, u, v) = (a.cross(b), c.cross(d), a * low.y - b * low.x, c * low.w - d * low.z);
            mat4(
                (b.cross(v) + t * low.y).extend(-b.dot(t)),
                (v.cross(a) - t * low.x).extend(a.dot(t)),
                (d.cross(u) + s * low.w).extend(-d.dot(s)),
                (u.cross(c) - s * low.z).extend(c.dot(s)),
            )
            .transpose()
        }
    }
};
