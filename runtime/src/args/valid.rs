//! Makes sure that the host sees only valid `bool`s and enums in records, whatever a device has left.

use nestrel_dsl::data::{Layout, Tag};

use super::RawArray;
use crate::memory::Span;

impl RawArray<'_> {
    /// Gives each record that is no value of its type one that is.
    ///
    /// # Safety
    ///
    /// The host can write the array, and no device is at work on it.
    pub(crate) unsafe fn mend(&self) {
        let Some((layout, axes)) =
            self.record.filter(|_| self.span.rank <= nestrel_dsl::ir::MAX_RANK)
        else {
            return;
        };
        // SAFETY: the caller's promise.
        unsafe { mend_all(&layout(), &self.span, self.span.rank - axes) }
    }
}

/// # Safety
///
/// The first `outer` axes of the span lead to values with that layout, which the host can write.
unsafe fn mend_all(layout: &Layout, span: &Span, outer: usize) {
    match outer {
        _ if span.len() == 0 => {}
        // SAFETY: the caller's promise.
        0 => unsafe { mend(layout, span.address as *mut u8) },
        _ => (0..span.shape()[0]).for_each(|at| {
            let mut part = span.index(0, 0);
            part.address = part.address.wrapping_add_signed(
                (at as isize * span.strides()[0] * span.width as isize) as i64,
            );
            // SAFETY: it is a part of the span.
            unsafe { mend_all(layout, &part, outer - 1) }
        }),
    }
}

/// # Safety
///
/// `value` points to bytes with that layout, which the host can write.
unsafe fn mend(layout: &Layout, value: *mut u8) {
    // SAFETY: every offset is the layout's. Only `bool`s and tags are read.
    unsafe {
        match layout {
            Layout::Scalar(kind) if kind.ty == nestrel_dsl::ir::Type::Bool && value.read() > 1 => {
                value.write(1)
            }
            Layout::Scalar(_) => {}
            Layout::Array(element, len) => {
                (0..*len).for_each(|at| mend(element, value.add(at * element.bytes())))
            }
            Layout::Record(record) => {
                let mut variant = 0;
                if let (Tag::Leading(bytes), Some(declaration)) = (record.tag, record.declaration) {
                    let tag = std::slice::from_raw_parts_mut(value, bytes);
                    let own = |at: usize| declaration.variants[at].discriminant.to_le_bytes();
                    let find = |bytes| {
                        (0..declaration.variants.len()).find(|&at| own(at)[..bytes] == tag[..bytes])
                    };
                    variant = find(bytes).or_else(|| find(1)).unwrap_or(0);
                    if *tag != own(variant)[..bytes] {
                        tag.copy_from_slice(&own(variant)[..bytes]);
                    }
                }
                record.variants[variant].iter().for_each(|(at, field)| mend(field, value.add(*at)));
            }
        }
    }
}
