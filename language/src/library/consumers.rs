//! What runs through an iterator.

pub const TREE: &[u8] = nestrel_macros::library! {
    impl Iterator {
        fn for_each(self, f: _) { for x in self { f(x); } }
        fn fold(self, first: _, f: _) -> _ {
            let mut total = first;
            for x in self { total = f(total, x); }
            total
        }
        fn rfold(self, first: _, f: _) -> _ { self.rev().fold(first, f) }
        #[exact]
        fn reduce(self, f: _) -> _ {
            if !self.is_indexed() {
                self.fold(None, |total, x| Some(match total { Some(total) => f(total, x), None => x }))
            } else if self.size() > 0 {
                let mut total = self.item(0usize);
                for k in 1..self.size() { total = f(total, self.item(k)); }
                Some(total)
            } else {
                None
            }
        }
        #[advances]
        fn try_fold(self, first: _, f: _) -> _ {
            let mut total = first;
            for x in self { total = f(total, x)?; }
            if gives_option() { Some(total) } else { Ok(total) }
        }

        fn sum(self) -> _ {
            if has_own("sum") {
                own_of_result("sum", self)
            } else if gives_option() {
                self.try_fold(*payload(&zero_result(), "Some"), |total, x| Some(total + x?))
            } else {
                self.fold(zero_result(), |total, x| total + x)
            }
        }
        fn product(self) -> _ {
            if has_own("product") { own_of_result("product", self) } else { self.fold(one_like(zero_result()), |total, x| total * x) }
        }
        #[exact]
        fn len(&self) -> _ { if self.is_indexed() { self.size().max(0) } else { refuse("a kernel does not know the length of this iterator") } }
        #[exact]
        fn count(self) -> _ { if self.is_pure() { self.len() } else { self.fold(0usize, |count, _| count + 1) } }
        fn last(self) -> _ { if self.is_pure() { self.rev().next() } else { self.fold(None, |_, x| Some(x)) } }

        fn min_by(self, order: _) -> _ { self.reduce(|best, x| if order(&best, &x).is_gt() { x } else { best }) }
        fn max_by(self, order: _) -> _ { self.reduce(|best, x| if order(&best, &x).is_gt() { best } else { x }) }
        fn min(self) -> _ { self.reduce(|best, x| if is_value(best) { best.min(x) } else if x < best { x } else { best }) }
        fn max(self) -> _ { self.reduce(|best, x| if is_value(best) { best.max(x) } else if x >= best { x } else { best }) }
        fn min_by_key(self, key: _) -> _ { self.map(|x| (key(&x), x)).min_by(|a, b| a.0.cmp(&b.0)).map(|it| it.1) }
        fn max_by_key(self, key: _) -> _ { self.map(|x| (key(&x), x)).max_by(|a, b| a.0.cmp(&b.0)).map(|it| it.1) }

        #[advances]
        fn find_map(self, f: _) -> _ {
            for x in self { if let Some(y) = f(x) { return Some(y); } }
            None
        }
        #[advances]
        fn find(self, f: _) -> _ { self.find_map(|x| some_if(f(&x), x)) }
        fn rfind(self, f: _) -> _ { self.rev().find(f) }
        #[advances]
        fn position(self, f: _) -> _ { self.enumerate().find_map(|(k, x)| some_if(f(x), k)) }
        fn rposition(self, f: _) -> _ { self.enumerate().rev().find_map(|(k, x)| some_if(f(x), k)) }
        #[advances]
        fn nth(self, n: _) -> _ {
            if !self.is_pure() { self.enumerate().find_map(|(k, x)| some_if(k == n, x)) } else if n < self.size() { Some(self.item(n)) } else { None }
        }
        #[advances]
        fn any(self, f: _) -> _ {
            for x in self { if f(x) { return true; } }
            false
        }
        #[advances]
        fn all(self, f: _) -> _ { !self.any(|x| !f(x)) }

        fn is_sorted_by(self, is_in_order: _) -> _ {
            let mut last = None;
            self.all(|x| last.replace(x).is_none_or(|last| is_in_order(&last, &x)))
        }
        fn is_sorted(self) -> _ { self.is_sorted_by(|a, b| a <= b) }
        fn is_sorted_by_key(self, key: _) -> _ { self.map(key).is_sorted() }
        fn partial_cmp(self, other: _) -> _ {
            let mut other = other.into_iter();
            for x in self {
                let Some(y) = other.next() else { return Some(Greater) };
                let order = x.partial_cmp(&y)?;
                if order.is_ne() { return Some(order); }
            }
            Some(false.cmp(&other.next().is_some()))
        }
        fn cmp(self, other: _) -> _ { self.partial_cmp(other).inner() }
        fn eq(self, other: _) -> _ {
            let mut other = other.into_iter();
            self.all(|x| other.next().is_some_and(|y| x == y)) && other.next().is_none()
        }
        fn ne(self, other: _) -> _ { !self.eq(other) }

        #[exact]
        fn collect(self) -> _ {
            expect_array_result();
            let mut all = room_for(self, self.most().max(0));
            if self.is_indexed() {
                for (k, x) in self.enumerate() { *at(&mut all, k) = x; }
                shortened(&all, 0usize, length(&all))
            } else {
                let mut count = 0usize;
                for x in self { all[count] = x; count += 1; }
                shortened(&all, 0usize, count.min(length(&all)))
            }
        }
    }

    fn one_like(zero: _) -> _ {
        if is_scalar(zero) {
            like(zero, 1)
        } else if is_a(&zero, "Quat") || is_a(&zero, "Matrix") {
            zero.identity()
        } else if is_a(&zero, "Complex") {
            zero + 1
        } else {
            each_field(zero, |x| like(x, 1))
        }
    }
};
