//! The methods of arrays, slices and vectors.

pub const TREE: &[u8] = nestrel_macros::library! {
    impl Slice {
        fn len(&self) -> _ { length(self) }
        fn is_empty(&self) -> _ { length(self) == 0 }
        #[also(as_mut_slice, as_ref, as_mut)]
        fn as_slice(&self) -> _ { self }
        #[also(as_flattened_mut)]
        fn as_flattened(&self) -> _ { flattened(self) }
        fn to_vec(&self) -> _ { *self }
        fn map(self, f: _) -> _ { array_from(length(&self), |k| f(*at(&self, k))) }
        fn try_into(&self) -> _ {
            let len = length(&zero_result());
            if length(self) == len { Ok(*part(self, 0usize, len)) } else { Err(()) }
        }

        #[also(iter_mut)]
        fn iter(&self) -> _ { Elements { all: self, done: 0usize, dropped: 0usize } }
        #[also(chunks_mut)]
        fn chunks(&self, len: _) -> _ { self.parts(len, len, false) }
        #[also(chunks_exact_mut)]
        fn chunks_exact(&self, len: _) -> _ { self.parts(len, len, true) }
        fn windows(&self, len: _) -> _ { self.parts(len, 1usize, true) }
        fn parts(&self, len: _, step: _, is_whole: _) -> _ {
            require(len > 0, "the length of a chunk or a window is zero");
            Parts { all: self, len, step, is_whole, done: 0usize }
        }
        #[exact]
        #[also(rchunks_mut)]
        fn rchunks(&self, len: _) -> _ {
            let all = length(self);
            self.chunks(len).enumerate().map(|(k, chunk)| part(self, all - k * len - length(chunk), length(chunk)))
        }

        #[exact]
        #[also(get_mut)]
        fn get(&self, which: _) -> _ {
            if is_scalar(which) {
                if which < length(self) { Some(at(self, which)) } else { None }
            } else {
                let (start, end) = bounds(which, length(self));
                if (start <= end) & (end <= length(self)) { Some(part(self, start, end - start)) } else { None }
            }
        }
        #[also(first_mut)]
        fn first(&self) -> _ { self.get(0usize) }
        #[also(last_mut)]
        fn last(&self) -> _ { self.iter().next_back() }
        #[also(split_at_mut)]
        fn split_at(&self, middle: _) -> _ { (&self[..middle], &self[middle..]) }
        #[also(split_at_mut_checked)]
        fn split_at_checked(&self, middle: _) -> _ { if middle <= length(self) { Some(self.split_at(middle)) } else { None } }
        #[exact]
        #[also(split_first_mut)]
        fn split_first(&self) -> _ { Some((self.first()?, part(self, 1usize, length(self) - 1))) }
        #[exact]
        #[also(split_last_mut)]
        fn split_last(&self) -> _ { Some((self.last()?, part(self, 0usize, length(self) - 1))) }

        fn contains(&self, x: _) -> _ { self.iter().any(|it| it == x) }
        fn starts_with(&self, other: _) -> _ { self.get(..length(other)).is_some_and(|it| it == other) }
        #[exact]
        fn ends_with(&self, other: _) -> _ {
            length(other) <= length(self) && part(self, length(self) - length(other), length(other)) == other
        }
        fn is_sorted_by(&self, is_in_order: _) -> _ { self.windows(2usize).all(|it| is_in_order(at(it, 0usize), at(it, 1usize))) }
        fn is_sorted(&self) -> _ { self.is_sorted_by(|a, b| a <= b) }
        fn is_sorted_by_key(&self, key: _) -> _ { self.iter().is_sorted_by_key(key) }

        #[exact]
        fn partition_point(&self, is_before: _) -> _ {
            let (mut low, mut high) = (0usize, length(self));
            while low < high {
                let middle = (low + high) / 2;
                if is_before(at(self, middle)) { low = middle + 1; } else { high = middle; }
            }
            low
        }
        /// Of equal elements it finds the last.
        #[exact]
        fn binary_search_by(&self, order: _) -> _ {
            let after = self.partition_point(|x| order(x).is_le());
            ok_if(after > 0 && order(at(self, after - 1)).is_eq(), (after - 1).max(0), after)
        }
        fn binary_search(&self, x: _) -> _ { self.binary_search_by(|it| it.cmp(x)) }
        fn binary_search_by_key(&self, x: _, key: _) -> _ { self.binary_search_by(|it| key(it).cmp(x)) }

        fn fill(&mut self, x: _) { fill_with_value(self, x) }
        fn fill_with(&mut self, f: _) { for x in self { *x = f(); } }
        #[also(copy_from, clone_from_slice, clone_from)]
        fn copy_from_slice(&mut self, source: _) { copy_into(self, source) }
        fn swap(&mut self, i: _, j: _) { exchange(&mut self[i], &mut self[j]) }
        fn swap_with_slice(&mut self, other: _) { exchange(self, other) }
        fn copy_within(&mut self, source: _, to: _) {
            let from = &self[source];
            copy_into(&mut self[to..][..length(from)], from)
        }
        #[exact]
        fn reverse(&mut self) {
            for i in 0..length(self) / 2 { exchange(at(self, i), at(self, length(self) - 1 - i)); }
        }
        #[exact]
        fn rotate_left(&mut self, by: _) {
            let (head, tail) = (self[..by], self[by..]);
            copy_into(part(self, 0usize, length(&tail)), &tail);
            copy_into(part(self, length(&tail), by), &head);
        }
        fn rotate_right(&mut self, by: _) { self.rotate_left(length(&self[by..])) }
    }

    /// A scalar is an array of no axes.
    impl Scalar {
        fn fill(&mut self, x: _) { *self = x; }
        fn copy_from(&mut self, source: _) { *self = *source; }
    }

    #[exact]
    fn bounds(range: _, len: _) -> _ {
        let has_start = is_a(&range, "Range") || is_a(&range, "RangeInclusive") || is_a(&range, "RangeFrom");
        let end = if is_a(&range, "RangeFrom") || is_a(&range, "RangeFull") {
            len
        } else if is_a(&range, "Range") || is_a(&range, "RangeTo") {
            range.end
        } else {
            range.end + 1
        };
        (if has_start { range.start } else { 0usize }, end)
    }

    fn arrays_equal(a: _, b: _) -> _ {
        length(a) == length(b) && a.iter().zip(b).fold(true, |same, (x, y)| same & (x == y))
    }

    fn arrays_order(a: _, b: _) -> _ { a.iter().partial_cmp(b) }
};
