//! `Option`, `Result` and `Ordering`.

pub const TREE: &[u8] = nestrel_macros::library! {
    impl Option {
        fn is_some(&self) -> _ { is(self, "Some") }
        fn is_none(&self) -> _ { !is(self, "Some") }
        fn is_some_and(self, f: _) -> _ { self.is_some() && f(self.inner()) }
        fn is_none_or(self, f: _) -> _ { self.is_none() || f(self.inner()) }
        fn inner(&self) -> _ { *payload(self, "Some") }
        fn expect(self, why: _) -> _ { require(self.is_some(), why); self.inner() }
        fn unwrap(self) -> _ { self.expect("called `Option::unwrap()` on a `None` value") }
        fn unwrap_or(self, other: _) -> _ { match self { Some(x) => x, None => other } }
        fn unwrap_or_else(self, f: _) -> _ { match self { Some(x) => x, None => f() } }
        fn unwrap_or_default(self) -> _ { match self { Some(x) => x, None => default_result() } }
        fn map(self, f: _) -> _ { match self { Some(x) => Some(f(x)), None => None } }
        fn map_or(self, other: _, f: _) -> _ { match self { Some(x) => f(x), None => other } }
        fn map_or_else(self, other: _, f: _) -> _ { match self { Some(x) => f(x), None => other() } }
        fn inspect(self, f: _) -> _ { if let Some(x) = &self { f(x); } self }
        fn and(self, other: _) -> _ { if self.is_some() { other } else { None } }
        fn and_then(self, f: _) -> _ { match self { Some(x) => f(x), None => None } }
        fn filter(self, f: _) -> _ { match self { Some(x) => some_if(f(&x), x), None => None } }
        fn or(self, other: _) -> _ { if self.is_some() { self } else { other } }
        fn or_else(self, f: _) -> _ { if self.is_some() { self } else { f() } }
        fn xor(self, other: _) -> _ { if self.is_some() == other.is_some() { None } else { self.or(other) } }
        fn zip(self, other: _) -> _ { Some((self?, other?)) }
        fn flatten(self) -> _ { self? }
        fn ok_or(self, error: _) -> _ { match self { Some(x) => Ok(x), None => Err(error) } }
        fn ok_or_else(self, f: _) -> _ { match self { Some(x) => Ok(x), None => Err(f()) } }
        #[also(as_mut, as_deref, as_deref_mut)]
        fn as_ref(&self) -> _ { match self { Some(x) => Some(x), None => None } }
        #[also(cloned)]
        fn copied(self) -> _ { self.map(|x| *x) }
        fn take(&mut self) -> _ { replace(self, None) }
        fn replace(&mut self, x: _) -> _ { replace(self, Some(x)) }
        fn insert(&mut self, x: _) -> _ { *self = Some(x); payload(self, "Some") }
        fn get_or_insert(&mut self, x: _) -> _ { self.get_or_insert_with(|| x) }
        fn get_or_insert_with(&mut self, f: _) -> _ {
            if self.is_none() { *self = Some(f()); }
            payload(self, "Some")
        }
        #[also(iter_mut)]
        fn iter(&self) -> _ { AtMostOne { x: self.as_ref() } }
    }

    impl Result {
        fn is_ok(&self) -> _ { is(self, "Ok") }
        fn is_err(&self) -> _ { is(self, "Err") }
        fn is_ok_and(self, f: _) -> _ { self.ok().is_some_and(f) }
        fn ok(self) -> _ { match self { Ok(x) => Some(x), Err(_) => None } }
        fn err(self) -> _ { match self { Ok(_) => None, Err(error) => Some(error) } }
        fn expect(self, why: _) -> _ { require(self.is_ok(), why); *payload(&self, "Ok") }
        fn unwrap(self) -> _ { self.expect("called `Result::unwrap()` on an `Err` value") }
        fn unwrap_err(self) -> _ { self.err().expect("called `Result::unwrap_err()` on an `Ok` value") }
        fn unwrap_or(self, other: _) -> _ { match self { Ok(x) => x, Err(_) => other } }
        fn unwrap_or_else(self, f: _) -> _ { match self { Ok(x) => x, Err(error) => f(error) } }
        fn unwrap_or_default(self) -> _ { match self { Ok(x) => x, Err(_) => default_result() } }
        fn map(self, f: _) -> _ { Ok(f(self?)) }
        fn map_err(self, f: _) -> _ { match self { Ok(x) => Ok(x), Err(error) => Err(f(error)) } }
        fn map_or(self, other: _, f: _) -> _ { match self { Ok(x) => f(x), Err(_) => other } }
        fn map_or_else(self, other: _, f: _) -> _ { match self { Ok(x) => f(x), Err(error) => other(error) } }
        fn and_then(self, f: _) -> _ { f(self?) }
        fn or_else(self, f: _) -> _ { match self { Ok(x) => Ok(x), Err(error) => f(error) } }
        fn iter(&self) -> _ { AtMostOne { x: match self { Ok(x) => Some(x), Err(_) => None } } }
    }

    impl Ordering {
        fn is_lt(self) -> _ { is(&self, "Less") }
        fn is_eq(self) -> _ { is(&self, "Equal") }
        fn is_gt(self) -> _ { is(&self, "Greater") }
        fn is_ge(self) -> _ { !self.is_lt() }
        fn is_ne(self) -> _ { !self.is_eq() }
        fn is_le(self) -> _ { !self.is_gt() }
        fn reverse(self) -> _ { self.is_lt().cmp(&self.is_gt()) }
        fn then(self, other: _) -> _ { if self.is_eq() { other } else { self } }
        fn then_with(self, f: _) -> _ { if self.is_eq() { f() } else { self } }
    }
};
