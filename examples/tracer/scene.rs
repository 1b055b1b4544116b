//! A path tracer for spheres. All but `render` is also plain Rust, which `check` runs on the host.

use anyhow::{Result, ensure};
use nestrel::glam::{Vec3, vec3};
use nestrel::prelude::*;
use nestrel::random::Philox;

const BOUNCES: u32 = 12;

gpu_kernel! {
    #[derive(Clone, Copy)]
    pub enum Material {
        Matte { colour: Vec3 },
        Metal { colour: Vec3, blur: f32 },
        Glass { index: f32 },
    }

    #[derive(Clone, Copy)]
    pub struct Sphere {
        pub centre: Vec3,
        pub radius: f32,
        pub material: Material,
    }

    #[derive(Clone, Copy)]
    pub struct Ray {
        from: Vec3,
        along: Vec3,
    }

    impl Sphere {
        /// How far the ray goes until it meets the surface.
        fn hit(&self, ray: Ray) -> Option<f32> {
            let to = self.centre - ray.from;
            let ahead = to.dot(ray.along);
            let square = ahead * ahead - to.length_squared() + self.radius * self.radius;
            if square <= 0.0 {
                return None;
            }
            let half = square.sqrt();
            [ahead - half, ahead + half].into_iter().find(|&distance| distance > 1e-2)
        }
    }

    impl Material {
        /// The direction in which light goes on, and the share of it that does.
        fn scatter(self, along: Vec3, normal: Vec3, random: &mut Philox) -> (Vec3, Vec3) {
            let (u, v) = (random.next_f32(), random.next_f32());
            let (z, (sin, cos)) = (2.0 * u - 1.0, (std::f32::consts::TAU * v).sin_cos());
            let width = (1.0 - z * z).sqrt();
            let anywhere = vec3(width * cos, width * sin, z);
            match self {
                Material::Matte { colour } => (normal + 0.999 * anywhere, colour),
                Material::Metal { colour, blur } => (along.reflect(normal) + blur * anywhere, colour),
                Material::Glass { index } => {
                    let (normal, ratio) = if along.dot(normal) < 0.0 { (normal, 1.0 / index) } else { (-normal, index) };
                    let head_on = ((1.0 - index) / (1.0 + index)).powi(2);
                    let mirrored = head_on + (1.0 - head_on) * (1.0 + along.dot(normal)).powi(5);
                    let bent = along.refract(normal, ratio);
                    (if bent == Vec3::ZERO || u < mirrored { along.reflect(normal) } else { bent }, Vec3::ONE)
                }
            }
        }
    }

    #[nestrel::helper]
    fn follow(spheres: &[Sphere], mut ray: Ray, random: &mut Philox) -> Vec3 {
        let mut share = Vec3::ONE;
        for _ in 0..BOUNCES {
            let (mut nearest, mut distance) = (None, f32::INFINITY);
            for (i, sphere) in spheres.iter().enumerate() {
                if let Some(found) = sphere.hit(ray) && found < distance {
                    (nearest, distance) = (Some(i), found);
                }
            }
            let Some(i) = nearest else {
                return share * Vec3::ONE.lerp(vec3(0.5, 0.7, 1.0), 0.5 + 0.5 * ray.along.y);
            };
            let (sphere, from) = (spheres[i], ray.from + distance * ray.along);
            let (along, colour) = sphere.material.scatter(ray.along, (from - sphere.centre).normalize(), random);
            ray = Ray { from, along: along.normalize() };
            share *= colour;
        }
        Vec3::ZERO
    }

    /// The light that reaches one pixel.
    #[nestrel::helper]
    pub fn pixel(spheres: &[Sphere], (y, x): (usize, usize), (height, width): (usize, usize), samples: u32) -> Vec3 {
        let mut random = Philox::new(1, (y * width + x) as u64);
        let mut light = Vec3::ZERO;
        for _ in 0..samples {
            let right = (x as f32 + random.next_f32() - 0.5 * width as f32) / height as f32;
            let up = 0.35 - (y as f32 + random.next_f32()) / height as f32;
            let ray = Ray { from: vec3(0.0, 2.0, 10.0), along: vec3(right, up, -1.8).normalize() };
            light += follow(spheres, ray, &mut random);
        }
        light / samples as f32
    }

    pub fn render<H, W>(spheres: &[Sphere], samples: u32, image: &mut [f32; [H, W, 3]]) {
        for y in 0..H {
            for x in 0..W {
                image[y][x] = pixel(spheres, (y, x), (H, W), samples).to_array();
            }
        }
    }
}

/// The ground, three large spheres and 60 small ones.
pub fn spheres() -> Vec<Sphere> {
    let sphere = |centre, radius, material| Sphere { centre, radius, material };
    let mut all = vec![
        sphere(vec3(0.0, -100.0, 0.0), 100.0, Material::Matte { colour: Vec3::splat(0.5) }),
        sphere(vec3(-2.2, 0.97, 0.0), 1.0, Material::Matte { colour: vec3(0.7, 0.2, 0.1) }),
        sphere(vec3(0.0, 1.0, 0.0), 1.0, Material::Glass { index: 1.5 }),
        sphere(
            vec3(2.2, 0.97, 0.0),
            1.0,
            Material::Metal { colour: vec3(0.8, 0.7, 0.5), blur: 0.0 },
        ),
    ];
    let mut random = Philox::new(7, 0);
    for place in 0..60 {
        let mut draw = || random.next_f32();
        let depth = [-4.0, -2.5, 1.4, 2.6, 3.8][place / 12];
        let (x, z) = (0.8 * (place % 12) as f32 - 4.6 + 0.4 * draw(), depth + 0.6 * draw());
        let colour = vec3(draw(), draw(), draw());
        let material = match place % 5 {
            0 => Material::Glass { index: 1.5 },
            1 => Material::Metal { colour: 0.5 + 0.5 * colour, blur: 0.3 * draw() },
            _ => Material::Matte { colour: colour * colour },
        };
        all.push(sphere(vec3(x, 0.2 - (x * x + z * z) / 200.0, z), 0.2, material));
    }
    all
}

/// Traces some pixels again on the host. Rounding sends a few paths another way, so most must agree.
pub fn check(spheres: &[Sphere], image: &[f32], width: usize, samples: u32) -> Result<()> {
    let pixels = image.len() / 3;
    let errors = (0..pixels).step_by(pixels / 500 + 1).map(|at| {
        let expected = pixel(spheres, (at / width, at % width), (pixels / width, width), samples);
        expected.distance(Vec3::from_slice(&image[3 * at..]))
    });
    let mut errors: Vec<_> = errors.collect();
    errors.sort_by(f32::total_cmp);
    let (median, mean) =
        (errors[errors.len() / 2], errors.iter().sum::<f32>() / errors.len() as f32);
    ensure!(median < 1e-3 && mean < 2e-2, "the host's pixels differ by {mean} on average");
    Ok(())
}
