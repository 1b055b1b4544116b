//! Test images, redrawn as people would draw, scan or photograph them, must keep their labels.

use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::imageops::{self, FilterType};
use image::{
    DynamicImage, GrayImage, ImageEncoder, ImageFormat, Luma, Rgb, RgbImage, Rgba, RgbaImage,
};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::assert_fails_with;
use crate::idx::{self, PIXELS};
use crate::normalise::{Digit, normalise};
use crate::picture::decode;
use crate::weights::Weights;
use crate::{network, plain};

/// A digit's file, as bytes.
type File = Vec<u8>;

fn encode(picture: impl Into<DynamicImage>, format: ImageFormat) -> File {
    let mut file = Cursor::new(Vec::new());
    picture.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

fn png(picture: impl Into<DynamicImage>) -> File {
    encode(picture, ImageFormat::Png)
}

fn jpeg(picture: impl Into<DynamicImage>) -> File {
    encode(picture, ImageFormat::Jpeg)
}

fn read(file: &[u8]) -> anyhow::Result<Digit> {
    normalise(&decode(file, image::guess_format(file)?)?)
}

fn answer(file: &[u8]) -> u8 {
    let pixels = idx::to_input(&read(file).unwrap());
    network::digit(&plain::classify(&Weights::trained(), &pixels)[0])
}

fn test_digits(count: usize) -> Vec<(GrayImage, u8)> {
    let (images, labels) = idx::test_set();
    let picture = |pixels: &[u8]| GrayImage::from_raw(28, 28, pixels.to_vec()).unwrap();
    let pictures = images.chunks(PIXELS).map(picture);
    pictures.zip(labels).take(count).collect()
}

/// The network itself misses about one in a hundred, so one miss is allowed.
#[track_caller]
fn assert_keeps_labels(redraw: impl Fn(&GrayImage) -> File) {
    let digits = test_digits(20);
    let answers = digits.iter().map(|(d, label)| (*label, answer(&redraw(d))));
    let misses: Vec<_> = answers.filter(|(label, answer)| label != answer).collect();
    assert!(misses.len() <= 1, "(label, answer): {misses:?}");
}

fn scaled(digit: &GrayImage, side: u32) -> GrayImage {
    imageops::resize(digit, side, side, FilterType::CatmullRom)
}

fn inverted(mut digit: GrayImage) -> GrayImage {
    imageops::invert(&mut digit);
    digit
}

fn placed(digit: &GrayImage, (width, height): (u32, u32), (x, y): (i64, i64)) -> GrayImage {
    let mut page = GrayImage::new(width, height);
    imageops::overlay(&mut page, digit, x, y);
    page
}

/// Blends `ink` over `paper(x, y)` where the digit is light, and adds grain.
fn written(digit: &GrayImage, ink: f32, paper: impl Fn(f32, f32) -> f32) -> GrayImage {
    let mut rng = SmallRng::seed_from_u64(0);
    let (width, height) = digit.dimensions();
    GrayImage::from_fn(width, height, |x, y| {
        let paper = paper(x as f32 / width as f32, y as f32 / height as f32);
        let cover = f32::from(digit[(x, y)][0]) / 255.0;
        let gray = paper * (1.0 + cover * (ink - 1.0)) + rng.random_range(-0.02..0.02);
        Luma([(255.0 * gray) as u8])
    })
}

#[test]
fn the_digit_is_fitted_and_centred_as_in_mnist() {
    for (digit, _) in test_digits(20) {
        let page = placed(&scaled(&digit, 100), (300, 120), (10, 15));
        let normal = read(&png(page)).unwrap();
        let axes: [fn(usize) -> usize; 2] = [|index| index % 28, |index| index / 28];
        let extents = axes.map(|axis| {
            let inked = (0..PIXELS).filter(|&index| normal[index] > 0);
            let moment: usize = inked.clone().map(|i| axis(i) * usize::from(normal[i])).sum();
            let mass: usize = normal.iter().copied().map(usize::from).sum();
            let centre = moment as f32 / mass as f32;
            assert!((centre - 14.0).abs() <= 0.51, "{centre}");
            inked.clone().map(axis).max().unwrap() + 1 - inked.map(axis).min().unwrap()
        });
        assert_eq!(extents[0].max(extents[1]), 20);
    }
}

#[test]
fn polarity_and_position_do_not_matter() {
    for (digit, _) in test_digits(20) {
        let expected = read(&png(digit.clone())).unwrap();
        let moved = read(&png(inverted(placed(&digit, (90, 50), (60, 3))))).unwrap();
        assert!(moved.iter().zip(expected).all(|(a, b)| a.abs_diff(b) <= 1));
    }
}

#[test]
fn any_size() {
    assert_keeps_labels(|digit| png(scaled(digit, 18)));
    assert_keeps_labels(|digit| jpeg(inverted(scaled(digit, 150))));
}

#[test]
fn a_small_digit_on_a_long_page() {
    assert_keeps_labels(|digit| png(inverted(placed(digit, (2400, 80), (1900, 40)))));
}

#[test]
fn cropped_to_the_strokes() {
    assert_keeps_labels(|digit| {
        let digit = scaled(digit, 84);
        let inked = digit.enumerate_pixels().filter(|(_, _, p)| p[0] > 127);
        let inked = inked.map(|(x, y, _)| crate::plane::Region::pixel(x, y));
        let bounds = inked.reduce(|a, b| a.union(b)).unwrap();
        // A 1 cropped to its stroke would be all ink.
        let bounds = bounds.grown(u32::from(bounds.width() < 25) * 6, digit.dimensions());
        let (width, height) = (bounds.width(), bounds.height());
        let cropped = imageops::crop_imm(&digit, bounds.left, bounds.top, width, height);
        png(inverted(cropped.to_image()))
    });
}

#[test]
fn uneven_paper() {
    let papers: [fn(f32, f32) -> f32; 4] = [
        |x, y| 0.9 - 0.3 * x - 0.2 * y,
        |x, y| 0.9 - 0.9 * ((x - 0.5).powi(2) + (y - 0.5).powi(2)),
        |x, y| if x + 0.3 * y < 0.7 { 0.85 } else { 0.45 },
        |x, y| if (x - 0.5).abs().max((y - 0.5).abs()) < 0.42 { 0.85 } else { 0.15 },
    ];
    for paper in papers {
        let page = |digit: &GrayImage| placed(&scaled(digit, 70), (120, 100), (30, 15));
        assert_keeps_labels(|digit| jpeg(written(&page(digit), 0.35, paper)));
    }
}

#[test]
fn faint_pencil_and_chalk() {
    assert_keeps_labels(|digit| jpeg(written(&scaled(digit, 90), 0.75, |_, _| 0.8)));
    assert_keeps_labels(|digit| jpeg(written(&scaled(digit, 90), 3.0, |x, _| 0.2 + 0.1 * x)));
}

#[test]
fn specks_are_ignored() {
    for (digit, _) in test_digits(10) {
        let mut page = placed(&scaled(&digit, 84), (200, 200), (60, 60));
        let clean = read(&png(page.clone())).unwrap();
        for at in [(3, 5), (190, 20), (100, 196)] {
            page[at] = Luma([255]);
        }
        assert_eq!(read(&png(page)).unwrap(), clean);
    }
}

#[test]
fn hairline_strokes() {
    #[rustfmt::skip]
    let paths: [&[(u8, u8)]; 10] = [
        &[(5, 0), (2, 1), (1, 5), (2, 9), (4, 10), (7, 9), (8, 5), (7, 1), (5, 0)],
        &[(5, 0), (4, 10)],
        &[(1, 2), (3, 0), (6, 0), (7, 3), (1, 10), (8, 10)],
        &[(2, 1), (5, 0), (7, 2), (4, 5), (7, 6), (7, 9), (4, 10), (1, 9)],
        &[(2, 0), (1, 5), (7, 5), (7, 0), (7, 10)],
        &[(8, 0), (2, 0), (2, 4), (6, 4), (7, 7), (5, 10), (1, 9)],
        &[(6, 0), (3, 3), (2, 8), (4, 10), (7, 9), (7, 6), (4, 6), (2, 8)],
        &[(1, 0), (8, 0), (4, 10)],
        &[(5, 0), (2, 2), (7, 8), (5, 10), (2, 8), (7, 2), (5, 0)],
        &[(7, 1), (5, 0), (3, 1), (2, 3), (3, 5), (5, 5), (7, 3), (7, 1), (6, 10)],
    ];
    for (label, path) in (0..).zip(paths) {
        let mut page = inverted(GrayImage::new(700, 600));
        for pair in path.windows(2) {
            for step in 0..=1000u16 {
                let along = |from: u8, to: u8| {
                    let (from, to) = (f32::from(from), f32::from(to));
                    (50.0 + 45.0 * (from + (to - from) * f32::from(step) / 1000.0)) as u32
                };
                page[(along(pair[0].0, pair[1].0), along(pair[0].1, pair[1].1))] = Luma([0]);
            }
        }
        assert_eq!(answer(&png(page)), label);
    }
}

#[test]
fn colour_depth_and_transparency() {
    let on_clear = |digit: &GrayImage, gray: u8| {
        let stroke = |x, y| Rgba([gray, gray, gray, digit[(x, y)][0]]);
        png(RgbaImage::from_fn(28, 28, stroke))
    };
    assert_keeps_labels(|digit| on_clear(digit, 0));
    assert_keeps_labels(|digit| on_clear(digit, 255));
    assert_keeps_labels(|digit| {
        let mut page = RgbaImage::new(60, 60);
        let sheet = DynamicImage::from(inverted(digit.clone())).into_rgba8();
        imageops::overlay(&mut page, &sheet, 20, 10);
        png(page)
    });
    assert_keeps_labels(|digit| {
        let blue_on_yellow = |ink: u8| Rgb([255 - ink, 255 - ink, ink]);
        png(RgbImage::from_fn(28, 28, |x, y| blue_on_yellow(digit[(x, y)][0])))
    });
    assert_keeps_labels(|digit| {
        let twelve_bits = |x, y| Luma([u16::from(digit[(x, y)][0]) << 4]);
        png(crate::picture::Gray::from_fn(28, 28, twelve_bits))
    });
}

#[test]
fn a_palette_png() {
    assert_eq!(answer(include_bytes!("../data/seven.png")), 7);
}

#[test]
fn exif_orientation_is_applied() {
    // A big-endian TIFF directory with one entry: orientation 6, "turn right to view".
    const TURN_RIGHT: &[u8] = b"MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    assert_keeps_labels(|digit| {
        let sideways = imageops::rotate270(&scaled(digit, 56));
        let mut file = Vec::new();
        let mut encoder = JpegEncoder::new(&mut file);
        encoder.set_exif_metadata(TURN_RIGHT.to_vec()).unwrap();
        encoder.encode_image(&sideways).unwrap();
        file
    });
}

#[test]
fn a_blank_picture_has_no_digit() {
    let grainy = written(&GrayImage::new(90, 90), 0.0, |x, _| 0.8 - 0.2 * x);
    for file in [
        png(GrayImage::new(1, 1)),
        png(inverted(GrayImage::new(40, 30))),
        png(RgbaImage::new(40, 30)),
        png(grainy),
    ] {
        assert_fails_with(read(&file), "no digit found");
    }
}

#[test]
fn a_picture_cut_short_is_called_truncated() {
    let (digit, _) = &test_digits(1)[0];
    for file in [png(digit.clone()), jpeg(digit.clone())] {
        // A PNG's last 20 bytes are checksums and the end chunk, which hold no pixels.
        for length in 8..file.len() - 20 {
            assert_fails_with(read(&file[..length]), "truncated");
        }
    }
}

#[test]
fn a_corrupt_png_is_called_damaged() {
    let mut file = png(test_digits(1).remove(0).0);
    file[20] ^= 1;
    assert_fails_with(read(&file), "damaged picture");
}

#[test]
fn a_huge_header_is_refused_before_decoding() {
    let mut file = jpeg(GrayImage::new(8, 8));
    let frame = file.windows(2).position(|x| x == [0xff, 0xc0]).unwrap();
    file[frame + 5..frame + 9].copy_from_slice(&[0xea, 0x60, 0xea, 0x60]);
    assert_fails_with(read(&file), "60000×60000, and the limit is 80 megapixels");
}
