//! The iterators that others start from.
//!
//! One that `is_indexed` has a `size` and gives any `item`, so that a chain of such becomes a counted
//! loop. If it `is_pure`, items may be skipped. Any other hands `each` of its items to a function.
//! `next` is only for code that asks for items one by one.

pub const TREE: &[u8] = nestrel_macros::library! {
    struct Range { start: _, end: _ }
    struct RangeInclusive { start: _, end: _ }
    struct RangeFrom { start: _ }
    struct RangeTo { end: _ }
    struct RangeToInclusive { end: _ }
    struct RangeFull;

    impl Range {
        #[also(is_pure)]
        fn is_indexed(&self) -> _ { true }
        #[exact]
        fn size(&self) -> _ { self.end - self.start }
        #[exact]
        fn item(&self, k: _) -> _ { fitted(self.start, self.start + k) }
        fn contains(&self, x: _) -> _ { (*x >= self.start) & (*x < self.end) }
        fn is_empty(&self) -> _ { !(self.start < self.end) }
        fn next(&mut self) -> _ { if self.is_empty() { None } else { self.start += 1; Some(self.start - 1) } }
        fn next_back(&mut self) -> _ { if self.is_empty() { None } else { self.end -= 1; Some(self.end) } }
    }

    impl RangeInclusive {
        #[also(is_pure)]
        fn is_indexed(&self) -> _ { true }
        #[exact]
        fn size(&self) -> _ { self.end - self.start + 1usize }
        #[exact]
        fn item(&self, k: _) -> _ { fitted(self.start, self.start + k) }
        fn contains(&self, x: _) -> _ { (*x >= self.start) & (*x <= self.end) }
        fn is_empty(&self) -> _ { !(self.start <= self.end) }
        fn start(&self) -> _ { &self.start }
        fn end(&self) -> _ { &self.end }
        fn next(&mut self) -> _ {
            let (start, end) = (self.start, self.end);
            if start < end { self.start += 1; } else { (self.start, self.end) = (like(start, 1), like(end, 0)); }
            some_if(start <= end, start)
        }
    }

    impl RangeFrom {
        #[also(is_pure)]
        fn is_indexed(&self) -> _ { true }
        fn size(&self) -> _ { endless() }
        fn item(&self, k: _) -> _ { self.start + like(self.start, k) }
        fn contains(&self, x: _) -> _ { *x >= self.start }
        fn next(&mut self) -> _ { self.start += 1; Some(self.start - 1) }
    }

    impl RangeTo { fn contains(&self, x: _) -> _ { *x < self.end } }
    impl RangeToInclusive { fn contains(&self, x: _) -> _ { *x <= self.end } }

    /// The elements of an array, but for `done` at its start and `dropped` at its end.
    struct Elements { all: _, done: _, dropped: _ }

    impl Elements {
        #[also(is_pure)]
        fn is_indexed(&self) -> _ { true }
        #[exact]
        fn size(&self) -> _ { length(self.all) - self.done - self.dropped }
        #[exact]
        fn item(&self, k: _) -> _ { at(self.all, self.done + k) }
        fn as_slice(&self) -> _ { part(self.all, self.done, self.size()) }
        fn next(&mut self) -> _ { self.next_by_count() }
        #[exact]
        fn next_back(&mut self) -> _ {
            if self.size() > 0 { self.dropped += 1; Some(self.item(self.size())) } else { None }
        }
    }

    /// Parts of an array that start `step` apart. With `is_whole`, a short last one is left out.
    struct Parts { all: _, len: _, step: _, is_whole: _, done: _ }

    impl Parts {
        #[also(is_pure)]
        fn is_indexed(&self) -> _ { true }
        #[exact]
        fn size(&self) -> _ {
            let all = length(self.all);
            (if self.is_whole { (all - self.len + self.step) / self.step } else { all.div_ceil(self.step) }) - self.done
        }
        #[exact]
        fn item(&self, k: _) -> _ {
            let start = (self.done + k) * self.step;
            part(self.all, start, if self.is_whole { self.len } else { self.len.min(length(self.all) - start) })
        }
        #[exact]
        #[also(into_remainder)]
        fn remainder(&self) -> _ { part(self.all, length(self.all) / self.len * self.len, length(self.all) % self.len) }
        fn next(&mut self) -> _ { self.next_by_count() }
    }

    struct Repeated { x: _, count: _, done: _ }

    impl Repeated {
        #[also(is_pure)]
        fn is_indexed(&self) -> _ { true }
        #[exact]
        fn size(&self) -> _ { self.count - self.done }
        fn item(&self, _: _) -> _ { self.x }
        fn next(&mut self) -> _ { self.next_by_count() }
    }

    struct AtMostOne { x: _ }

    impl AtMostOne {
        fn each(self, f: _) { if let Some(x) = self.x { f(x); } }
        fn most(&self) -> _ { 1usize }
        fn reversed(self) -> _ { self }
        fn next(&mut self) -> _ { self.x.take() }
    }

    /// What a function gives until it gives `None`.
    struct Calls { f: _ }

    impl Calls {
        fn each(self, f: _) { while let Some(x) = (self.f)() { f(x); } }
        fn next(&mut self) -> _ { (self.f)() }
    }

    struct Successors { x: _, f: _ }

    impl Successors {
        fn each(self, f: _) { Pull { inner: self }.each(f) }
        fn next(&mut self) -> _ {
            let x = self.x?;
            self.x = (self.f)(&x);
            Some(x)
        }
    }

    /// An iterator of the user's, or a reference to one that lives on.
    struct Pull { inner: _ }

    impl Pull {
        fn each(self, f: _) {
            let mut inner = self.inner;
            while let Some(x) = inner.next() { f(x); }
        }
        fn next(&mut self) -> _ { self.inner.next() }
        fn next_back(&mut self) -> _ { self.inner.next_back() }
    }

    impl iter {
        fn empty() -> _ { AtMostOne { x: None } }
        fn once(x: _) -> _ { Repeated { x, count: 1usize, done: 0usize } }
        fn repeat(x: _) -> _ { Repeated { x, count: endless(), done: 0usize } }
        fn repeat_n(x: _, count: _) -> _ { Repeated { x, count, done: 0usize } }
        fn repeat_with(f: _) -> _ { Calls { f: || Some(f()) } }
        fn from_fn(f: _) -> _ { Calls { f } }
        fn successors(x: _, f: _) -> _ { Successors { x, f } }
        fn zip(a: _, b: _) -> _ { a.into_iter().zip(b) }
    }
};
