//! glam, num-complex and Philox.

use nestrel::glam::*;
use nestrel::num_complex::{Complex, Complex32};
use nestrel::random::Philox;

use super::{LENGTHS, made};

ordinary! {
    {
        #[derive(Clone, Copy)]
        pub struct Sphere { pub centre: Vec3, pub radius: f32 }

        impl Sphere {
            pub fn hit(&self, from: Vec3, along: Vec3) -> Option<f32> {
                let to = self.centre - from;
                let ahead = to.dot(along);
                let square = ahead * ahead - to.length_squared() + self.radius * self.radius;
                (square > 0.0).then(|| ahead - square.sqrt())
            }
        }
    }
    kernels {
        pub fn nearest(spheres: &[Sphere], rays: &[(Vec3, Vec3)], depth: &mut [f32]) {
            for (out, &(from, along)) in depth.iter_mut().zip(rays) {
                *out = spheres.iter().filter_map(|s| s.hit(from, along)).fold(f32::INFINITY, f32::min);
            }
        }

        pub fn vectors(all: &[Vec3], out: &mut [[Vec4; 8]]) -> Vec3 {
            for (o, pair) in out.iter_mut().zip(all.windows(2)) {
                let (a, b) = (pair[0], pair[1]);
                let n = b.normalize_or_zero();
                let (s, t) = n.any_orthonormal_pair();
                let mut c = 2.0 * a.cross(b) - a / 3.0 + Vec3::Y;
                c.x += a[1];
                c *= vec3(1.0, -1.0, 0.5);
                *o = [
                    c.extend(a.distance(b)),
                    a.reflect(n).lerp(a.normalize().refract(n, 0.9), 0.25).extend(a.min_element()),
                    Vec4::from((a.clamp(Vec3::splat(-0.5), Vec3::ONE).abs().powf(1.5), a.max_position() as f32)),
                    Vec3::select(a.cmplt(b), s, -t).zxy().extend(a.cmpgt(Vec3::ZERO).any() as u8 as f32),
                    (a * 9.0).floor().as_ivec3().rem_euclid(IVec3::new(2, 3, 4)).as_vec3().xyzx(),
                    a.project_onto(b).clamp_length_max(0.5).extend(a.angle_between(b)),
                    Vec4::from_array([a.truncate().perp_dot(b.xy()), Vec2::from_angle(a.x).rotate(b.yz()).to_angle(), (a.as_dvec3() * 1e30).length().ln() as f32, a.to_array()[2]]),
                    Vec3::from(Vec3A::from(a).move_towards(b.into(), 0.5).with_y(7.0).recip().signum()).extend(a.element_product()),
                ];
            }
            all.iter().sum()
        }

        pub fn transforms(all: &[Vec3], view: Mat4, out: &mut [(Mat4, Mat3, Quat, Mat2, Vec3)]) {
            for (o, pair) in out.iter_mut().zip(all.windows(2)) {
                let (a, b) = (pair[0], pair[1]);
                let q = Quat::from_axis_angle(a.normalize(), b.x) * Quat::from_rotation_y(b.y);
                let model = Mat4::from_scale_rotation_translation(b.abs() + 1.0, q, a);
                let normal = Mat3::from_mat4(model).inverse().transpose() * Mat3::from_rotation_x(a.z);
                let flat = (Mat2::from_angle(a.y) + Mat2::from_diagonal(vec2(3.0, 4.0))).inverse() * normal.determinant();
                let moved = model.transform_point3(b) + q.inverse() * a + (view * Mat4::from_translation(a)).project_point3(b) + normal.col(1);
                *o = ((view * model).inverse(), normal, q.slerp(Quat::default(), 0.3), flat, moved + q.to_scaled_axis());
            }
        }

        pub fn mandelbrot(points: &[Complex32], out: &mut [(u32, Complex<f64>)]) {
            for (o, &c) in out.iter_mut().zip(points) {
                let mut z = Complex::new(0.0, 0.0);
                let steps = (0..6).take_while(|_| {
                    z = z * z + c;
                    z.norm_sqr() <= 4.0
                });
                let w = Complex::new(c.re as f64, c.im as f64);
                *o = (steps.count() as u32, (w.exp() / (1.0 - w)).sqrt() + w.powi(-3).ln().conj() * Complex::from_polar(2.0, w.arg()) + w.sin() * Complex::i());
            }
        }

        pub fn draws(seed: u64, out: &mut [(u32, u64, f32, f64, u32)], state: &mut Philox) -> u32 {
            for (i, o) in out.iter_mut().enumerate() {
                let mut random = Philox::new(seed, i as u64);
                *o = (random.next_u32(), random.next_u64(), random.next_f32(), random.next_f64(), (0..i % 7).map(|_| random.below(10)).sum());
            }
            state.next_u32()
        }
    }
}

fn directions(seed: u64, len: usize) -> Vec<Vec3> {
    made(seed, len, |it| vec3(it.normal(), it.normal(), it.normal()))
}

device_tests! {
    fn glam(device) {
        let view = Mat4::from_cols_array(&[2.0, 0.1, 0.0, 0.02, 0.0, 3.0, 0.2, 0.01, 0.3, 0.0, 1.5, 0.03, 1.0, 2.0, 3.0, 4.0]);
        for n in [0, 7, 50] {
            let all = directions(1, n);
            let spheres: Vec<_> = directions(2, 9).into_iter().map(|centre| Sphere { centre, radius: 0.75 }).collect();
            let rays: Vec<_> = all.iter().map(|&it| (3.0 * it, -it.normalize())).collect();
            agree!(device: close nearest(spheres, rays, {vec![0.0; n]}));
            agree!(device: close vectors(all, {vec![[Vec4::ZERO; 8]; n]}));
            agree!(device: close transforms(all, [view], {vec![Default::default(); n]}));
        }
    }

    fn complex_numbers(device) {
        let points = made(3, 100, |it| Complex::new(it.normal(), it.normal()));
        agree!(device: close mandelbrot(points, {vec![Default::default(); 100]}));
    }

    fn random_numbers_have_the_hosts_bits(device) {
        for n in LENGTHS {
            agree!(device: draws([u64::MAX - 5], {vec![Default::default(); n]}, {Philox::new(1, 2)}));
        }
    }
}

host_tests! {
    /// The first of the known answers that Philox's authors publish.
    fn philox_is_philox() {
        let mut random = Philox::new(0, 0);
        assert_eq!([(); 4].map(|()| random.next_u32()), [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]);
    }
}
