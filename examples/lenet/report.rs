//! Writes the answers for the terminal.

use std::io::{Result, Write};

use crate::input::{ImageSet, Picture};
use crate::network::digit;

/// The accuracy where there are labels, and otherwise every answer.
pub fn image_set(out: &mut impl Write, set: &ImageSet, logits: &[[f32; 10]]) -> Result<()> {
    const PER_LINE: usize = 25;

    let answers: Vec<u8> = logits.iter().map(digit).collect();
    writeln!(out, "images: {} from {}", answers.len(), set.name)?;
    if let Some(labels) = &set.labels {
        let correct = answers.iter().zip(labels).filter(|(a, b)| a == b).count();
        let percent = 100.0 * correct as f64 / labels.len() as f64;
        return writeln!(out, "accuracy: {percent:.2}%");
    }
    for (line, answers) in answers.chunks(PER_LINE).enumerate() {
        let digits: Vec<String> = answers.iter().map(u8::to_string).collect();
        writeln!(out, "{:>6}: {}", line * PER_LINE, digits.join(" "))?;
    }
    Ok(())
}

/// Draws the digit as the network saw it, two rows of pixels to a line, beside the answer.
pub fn picture(out: &mut impl Write, picture: &Picture, logits: &[f32; 10]) -> Result<()> {
    const INKED: u8 = 96;
    const ANSWER_LINE: usize = 6;

    let rows = picture.digit.as_chunks::<28>().0;
    let rule = "─".repeat(28);
    writeln!(out, "┌{rule}┐")?;
    for (line, [upper, lower]) in rows.as_chunks().0.iter().enumerate() {
        let cells = upper.iter().zip(lower);
        let drawing: String = cells
            .map(|(&upper, &lower)| match (upper >= INKED, lower >= INKED) {
                (true, true) => '█',
                (true, false) => '▀',
                (false, true) => '▄',
                (false, false) => ' ',
            })
            .collect();
        write!(out, "│{drawing}│")?;
        if line == ANSWER_LINE {
            let (name, answer) = (&picture.name, digit(logits));
            let percent = 100.0 * confidence(logits);
            write!(out, "  {name}: {answer} ({percent:.1}%)")?;
        }
        writeln!(out)?;
    }
    writeln!(out, "└{rule}┘")
}

/// The softmax of the largest logit.
fn confidence(logits: &[f32; 10]) -> f32 {
    let best = logits[usize::from(digit(logits))];
    1.0 / logits.iter().map(|logit| (logit - best).exp()).sum::<f32>()
}
