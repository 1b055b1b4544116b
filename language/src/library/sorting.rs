//! Sorting. A short array of known length goes through a network, which stays in registers. A long one
//! is sorted by the bytes of its keys where those are integers, and otherwise by merging, in both cases
//! by loops that run in parallel and keep equal elements in order.

pub const TREE: &[u8] = nestrel_macros::library! {
    impl Slice {
        #[also(sort_unstable)]
        fn sort(&mut self) {
            if !has_scalars(self) {
                sort_with(self, |a, b| a.cmp(b).is_lt(), true)
            } else if is_short(self) {
                for (i, j) in network(length(self), false) {
                    let (a, b) = (*at(self, i), *at(self, j));
                    (*at(self, i), *at(self, j)) = (pick(b < a, b, a), pick(b < a, a, b));
                }
            } else {
                self.sort_by_key(|x| *x)
            }
        }
        fn sort_by(&mut self, order: _) { sort_with(self, |a, b| order(a, b).is_lt(), true) }
        fn sort_unstable_by(&mut self, order: _) { sort_with(self, |a, b| order(a, b).is_lt(), false) }
        #[also(sort_unstable_by_key, sort_by_cached_key)]
        fn sort_by_key(&mut self, key: _) {
            let is_less = |a, b| key(a).cmp(&key(b)).is_lt();
            if is_short(self) || !is_scalar(sample(at(self, 0usize), key)) {
                sort_with(self, is_less, true)
            } else if length(self) <= 64 {
                insert_each(self, is_less)
            } else {
                sort_by_bytes(self, key, sample(at(self, 0usize), key))
            }
        }

        fn around(&mut self, n: _) -> _ { let nth = &mut self[n]; (&mut self[..n], nth, &mut self[n + 1..]) }
        fn select_nth_unstable(&mut self, n: _) -> _ { self.sort(); self.around(n) }
        fn select_nth_unstable_by(&mut self, n: _, order: _) -> _ { self.sort_unstable_by(order); self.around(n) }
        fn select_nth_unstable_by_key(&mut self, n: _, key: _) -> _ { self.sort_by_key(key); self.around(n) }
    }

    fn is_short(all: _) -> _ { is_known(length(all)) && length(all) <= 32 }

    fn sort_with(all: _, is_less: _, is_stable: _) {
        if is_short(all) {
            through_network(all, is_less, is_stable)
        } else if length(all) <= 64 {
            insert_each(all, is_less)
        } else {
            sort_by_merging(all, is_less)
        }
    }

    fn through_network(all: _, is_less: _, is_stable: _) {
        for (i, j) in network(length(all), is_stable) {
            let (a, b) = (*at(all, i), *at(all, j));
            let is_swapped = is_less(&b, &a);
            (*at(all, i), *at(all, j)) = if is_swapped { (b, a) } else { (a, b) };
        }
    }

    #[exact]
    fn insert_each(all: _, is_less: _) {
        for i in 1..length(all) {
            let (x, mut gap) = (*at(all, i), i);
            while gap > 0 && is_less(&x, at(all, (gap - 1).min(i))) {
                *at(all, gap.min(i)) = *at(all, (gap - 1).min(i));
                gap -= 1;
            }
            *at(all, gap.min(i)) = x;
        }
    }

    fn sort_by_bytes(all: _, key: _, like_key: _) {
        require(length(all) <= 0xffff_ffffusize, "a kernel sorts fewer than 2^32 elements");
        let (mut spare, bytes) = (room_like(all), bytes_in(like_key));
        let digit = |x, byte| {
            let bits = if bytes == 8 { key(x) as u64 } else { key(x) as u32 };
            let digit = bits >> (8 * byte as u32);
            ((if is_signed(like_key) && byte + 1 == bytes { digit ^ 128 } else { digit }) & 255) as usize
        };
        let mut counts = [[0u32; 256]; bytes];
        for i in 0..length(all) {
            for byte in each_below(bytes) { counts[byte][digit(at(all, i), byte)] += 1; }
        }
        for byte in each_below(bytes) {
            let (counts, digit) = (&counts[byte], |x| digit(x, byte));
            if byte % 2 == 0 { sort_by_digit(all, &mut spare, counts, digit) } else { sort_by_digit(&spare, all, counts, digit) }
        }
        if bytes == 1 { copy_into(all, &spare) }
    }

    fn sort_by_digit(from: _, to: _, counts: _, digit: _) {
        let (mut next, mut total) = ([0u32; 256], 0u32);
        for d in 0..256usize {
            next[d] = total;
            total += counts[d];
        }
        for i in 0..length(from) {
            let d = digit(at(from, i));
            to[next[d] as usize] = *at(from, i);
            next[d] += 1;
        }
    }

    /// Runs of eight are sorted by themselves, and then merged in pairs until one is left.
    #[exact]
    fn sort_by_merging(all: _, is_less: _) {
        let n = length(all);
        for run in 0..n / 8 { through_network(part(all, 8 * run, 8usize), is_less, true); }
        insert_each(part(all, n / 8 * 8, n % 8), is_less);
        let (mut spare, mut width) = (room_like(all), 8usize);
        while width < n {
            merge_runs(all, &mut spare, width, is_less);
            merge_runs(&spare, all, 2 * width, is_less);
            width *= 4;
        }
    }

    /// Each eight elements of the result search for where in the two runs they start.
    #[exact]
    fn merge_runs(from: _, to: _, width: _, is_less: _) {
        let n = length(from);
        for piece in 0..n.div_ceil(8) {
            let first = 8 * piece;
            let start = (first as u64 & (2 * width).wrapping_neg() as u64) as usize;
            let (middle, end, before) = ((start + width).min(n), (start + 2 * width).min(n), first - start);
            let (mut low, mut high) = ((before - (end - middle)).max(0), before.min(middle - start));
            while low < high {
                let i = (low + high) / 2;
                if is_less(at(from, middle + before - i - 1), at(from, start + i)) { high = i; } else { low = i + 1; }
            }
            let (mut a, mut b) = (start + low, middle + before - low);
            for k in first..(first + 8).min(n) {
                let takes_b = b < end && (a >= middle || is_less(at(from, b), at(from, a)));
                *at(to, k) = *at(from, pick(takes_b, b, a));
                (a, b) = (a + (!takes_b) as usize, b + takes_b as usize);
            }
        }
    }
};
