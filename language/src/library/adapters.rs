//! The iterators that are made of others.

pub const TREE: &[u8] = nestrel_macros::library! {
    impl Iterator {
        #[also(is_pure)]
        fn is_indexed(&self) -> _ { false }
        /// No more items come than this.
        fn most(&self) -> _ {
            if self.is_indexed() { self.size() } else { refuse("a kernel has no heap, and cannot tell how many items this collects; fill a `vec![x; n]`") }
        }
        fn reversed(self) -> _ { refuse("a kernel cannot reverse this iterator; reverse it earlier in the chain") }
        #[also(next_back)]
        fn next(&mut self) -> _ { refuse("a kernel cannot take single items of this iterator; loop over it") }
        #[exact]
        fn next_by_count(&mut self) -> _ {
            if self.size() > 0 { let x = self.item(0usize); self.done += 1; Some(x) } else { None }
        }

        fn by_ref(&mut self) -> _ { self }
        fn fuse(self) -> _ { self }
        fn map(self, f: _) -> _ { Map { inner: self, f } }
        #[also(cloned)]
        fn copied(self) -> _ { Copied { inner: self } }
        fn inspect(self, f: _) -> _ { self.map(|x| { f(&x); x }) }
        fn filter(self, f: _) -> _ { self.filter_map(|x| some_if(f(&x), x)) }
        fn filter_map(self, f: _) -> _ { FilterMap { inner: self, f } }
        fn flat_map(self, f: _) -> _ { FlatMap { inner: self, f } }
        fn flatten(self) -> _ { self.flat_map(|x| x) }
        fn map_while(self, f: _) -> _ { Scan { inner: self, state: (), f: |_, x| f(x) } }
        fn take_while(self, f: _) -> _ { self.map_while(|x| some_if(f(&x), x)) }
        fn skip_while(self, f: _) -> _ {
            self.scan(false, |has_begun, x| { *has_begun = *has_begun || !f(&x); Some(some_if(*has_begun, x)) }).filter_map(|x| x)
        }
        fn scan(self, state: _, f: _) -> _ { Scan { inner: self, state, f } }
        fn enumerate(self) -> _ { Enumerate { inner: self, done: 0usize } }
        fn zip(self, other: _) -> _ { Zip { a: self, b: other.into_iter() } }
        fn chain(self, other: _) -> _ { Chain { a: self, b: other.into_iter() } }
        fn take(self, count: _) -> _ { Take { inner: self, count } }
        fn skip(self, count: _) -> _ { Spaced { inner: self, first: count, step: 1usize } }
        fn step_by(self, step: _) -> _ {
            require(step > 0, "the step of `step_by` is zero");
            Spaced { inner: self, first: 0usize, step }
        }
        fn rev(self) -> _ { if self.is_indexed() { Rev { inner: self, done: 0usize } } else { self.reversed() } }
        fn cycle(self) -> _ {
            if self.is_pure() { Cycle { inner: self, done: 0usize } } else { refuse("a kernel can cycle only over ranges and arrays") }
        }
        fn peekable(self) -> _ { Peekable { inner: self, peeked: None } }
    }

    /// The lesser of two sizes.
    #[exact]
    fn least(a: _, b: _) -> _ {
        if is_known(a) && a > endless() / 2 { b } else if is_known(b) && b > endless() / 2 { a } else { a.min(b) }
    }

    struct Map { inner: _, f: _ }

    impl Map {
        fn is_indexed(&self) -> _ { self.inner.is_indexed() }
        fn size(&self) -> _ { self.inner.size() }
        fn most(&self) -> _ { self.inner.most() }
        fn item(&self, k: _) -> _ { (self.f)(self.inner.item(k)) }
        fn each(self, f: _) { for x in self.inner { f((self.f)(x)); } }
        fn reversed(self) -> _ { self.inner.rev().map(self.f) }
        fn next(&mut self) -> _ { self.inner.next().map(self.f) }
        fn next_back(&mut self) -> _ { self.inner.next_back().map(self.f) }
    }

    struct Copied { inner: _ }

    impl Copied {
        fn is_indexed(&self) -> _ { self.inner.is_indexed() }
        fn is_pure(&self) -> _ { self.inner.is_pure() }
        fn size(&self) -> _ { self.inner.size() }
        fn most(&self) -> _ { self.inner.most() }
        fn item(&self, k: _) -> _ { *self.inner.item(k) }
        fn each(self, f: _) { for x in self.inner { f(*x); } }
        fn reversed(self) -> _ { self.inner.rev().copied() }
        fn next(&mut self) -> _ { self.inner.next().copied() }
        fn next_back(&mut self) -> _ { self.inner.next_back().copied() }
    }

    struct FilterMap { inner: _, f: _ }

    impl FilterMap {
        fn most(&self) -> _ { self.inner.most() }
        fn each(self, f: _) { for x in self.inner { if let Some(y) = (self.f)(x) { f(y); } } }
        fn reversed(self) -> _ { self.inner.rev().filter_map(self.f) }
        fn next(&mut self) -> _ { self.inner.find_map(self.f) }
        fn next_back(&mut self) -> _ { Calls { f: || self.inner.next_back() }.find_map(self.f) }
    }

    struct FlatMap { inner: _, f: _ }

    impl FlatMap {
        fn each(self, f: _) { for x in self.inner { for y in (self.f)(x) { f(y); } } }
        fn reversed(self) -> _ { self.inner.rev().flat_map(|x| (self.f)(x).into_iter().rev()) }
    }

    struct Scan { inner: _, state: _, f: _ }

    impl Scan {
        fn most(&self) -> _ { self.inner.most() }
        fn each(self, f: _) {
            let mut state = self.state;
            for x in self.inner {
                let Some(y) = (self.f)(&mut state, x) else { break };
                f(y);
            }
        }
        fn next(&mut self) -> _ { (self.f)(&mut self.state, self.inner.next()?) }
    }

    struct Enumerate { inner: _, done: _ }

    impl Enumerate {
        fn is_indexed(&self) -> _ { self.inner.is_indexed() }
        fn is_pure(&self) -> _ { self.inner.is_pure() }
        fn size(&self) -> _ { self.inner.size() }
        fn most(&self) -> _ { self.inner.most() }
        #[exact]
        fn item(&self, k: _) -> _ { (self.done + k, self.inner.item(k)) }
        #[exact]
        fn each(self, f: _) {
            let mut count = self.done;
            for x in self.inner { let k = count; count += 1; f((k, x)); }
        }
        #[exact]
        fn next(&mut self) -> _ { let (x, k) = (self.inner.next()?, self.done); self.done += 1; Some((k, x)) }
    }

    struct Zip { a: _, b: _ }

    impl Zip {
        fn is_indexed(&self) -> _ { self.a.is_indexed() && self.b.is_indexed() }
        fn is_pure(&self) -> _ { self.a.is_pure() && self.b.is_pure() }
        fn size(&self) -> _ { least(self.a.size(), self.b.size()) }
        fn most(&self) -> _ { if self.a.is_indexed() && !self.b.is_indexed() { self.b.most() } else { self.a.most() } }
        fn item(&self, k: _) -> _ { (self.a.item(k), self.b.item(k)) }
        fn each(self, f: _) {
            if self.a.is_pure() {
                for (k, y) in self.b.take(self.a.len()).enumerate() { f((self.a.item(k), y)); }
            } else if self.b.is_indexed() {
                for (k, x) in self.a.enumerate() {
                    if k >= self.b.size() { break; }
                    f((x, self.b.item(k)));
                }
            } else {
                let mut b = self.b;
                for x in self.a {
                    let Some(y) = b.next() else { break };
                    f((x, y));
                }
            }
        }
        fn next(&mut self) -> _ { Some((self.a.next()?, self.b.next()?)) }
    }

    struct Chain { a: _, b: _ }

    impl Chain {
        #[exact]
        fn most(&self) -> _ { self.a.most().max(0) + self.b.most().max(0) }
        fn len(&self) -> _ { self.a.len() + self.b.len() }
        fn each(self, f: _) { for x in self.a { f(x); } for x in self.b { f(x); } }
        fn reversed(self) -> _ { self.b.rev().chain(self.a.rev()) }
        fn next(&mut self) -> _ { self.a.next().or_else(|| self.b.next()) }
    }

    struct Take { inner: _, count: _ }

    impl Take {
        fn is_indexed(&self) -> _ { self.inner.is_indexed() }
        fn is_pure(&self) -> _ { self.inner.is_pure() }
        fn size(&self) -> _ { least(self.inner.size(), self.count) }
        fn most(&self) -> _ { if self.is_indexed() { self.size() } else { self.count } }
        fn item(&self, k: _) -> _ { self.inner.item(k) }
        #[exact]
        fn each(self, f: _) {
            if self.count > 0 {
                for (k, x) in self.inner.enumerate() {
                    f(x);
                    if k + 1 >= self.count { break; }
                }
            }
        }
        fn next(&mut self) -> _ { if self.count > 0 { self.count -= 1; self.inner.next() } else { None } }
    }

    /// The item at `first`, and every `step`th after it.
    struct Spaced { inner: _, first: _, step: _ }

    impl Spaced {
        #[also(is_pure)]
        fn is_indexed(&self) -> _ { self.inner.is_pure() }
        #[exact]
        fn size(&self) -> _ { (self.inner.size() - self.first).div_ceil(self.step) }
        #[exact]
        fn most(&self) -> _ { (self.inner.most() - self.first).div_ceil(self.step) }
        #[exact]
        fn item(&self, k: _) -> _ { self.inner.item(self.first + k * self.step) }
        #[exact]
        fn each(self, f: _) {
            for (k, x) in self.inner.enumerate() {
                if k >= self.first && (k - self.first) % self.step == 0 { f(x); }
            }
        }
        fn next(&mut self) -> _ { self.inner.nth(replace(&mut self.first, self.step - 1)) }
    }

    struct Rev { inner: _, done: _ }

    impl Rev {
        fn is_indexed(&self) -> _ { true }
        fn is_pure(&self) -> _ { self.inner.is_pure() }
        #[exact]
        fn size(&self) -> _ { self.inner.size() - self.done }
        #[exact]
        fn item(&self, k: _) -> _ { self.inner.item(self.size() - 1 - k) }
        fn next(&mut self) -> _ { self.next_by_count() }
    }

    struct Cycle { inner: _, done: _ }

    impl Cycle {
        #[also(is_pure)]
        fn is_indexed(&self) -> _ { true }
        #[exact]
        fn size(&self) -> _ { self.inner.size().min(1) * endless() }
        #[exact]
        fn item(&self, k: _) -> _ { self.inner.item((self.done + k) % self.inner.size().max(1)) }
        fn next(&mut self) -> _ { self.next_by_count() }
    }

    struct Peekable { inner: _, peeked: _ }

    impl Peekable {
        fn each(self, f: _) { Pull { inner: self }.each(f) }
        fn next(&mut self) -> _ { self.peeked.take().unwrap_or_else(|| self.inner.next()) }
        #[also(peek_mut)]
        fn peek(&mut self) -> _ { self.peeked.get_or_insert_with(|| self.inner.next()).as_ref() }
        fn next_if(&mut self, f: _) -> _ { if self.peek().is_some_and(f) { self.next() } else { None } }
        fn next_if_eq(&mut self, x: _) -> _ { self.next_if(|next| next == x) }
    }
};
