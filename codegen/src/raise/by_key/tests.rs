use crate::testing::only_where_right;

#[test]
fn an_update_by_key_is_of_the_old_element() {
    let text = "
        fn f<N>(keys: [u64; N], counts: [u32; 7], seen: [u32; N])
          for i < N
            key = keys[i]
            old = counts[key]
            new: u32 = Add(old, 3)
            counts[key] = new
            seen[i] = 1";
    let misses = [
        ("seen[i] = 1", "seen[i] = old"),
        ("old = counts[key]", "old = counts[6 - key]"),
        ("Add(old, 3)", "Sub(3, old)"),
    ];
    only_where_right(text, &[super::run], "atomic Apply(Add)(counts#1[", &misses);
}

#[test]
fn a_best_value_takes_along_only_what_has_its_key() {
    let text = "
        fn f<N>(keys: [u64; N], z: [f32; N], depth: [f32; 7], id: [u64; 7])
          for i < N
            key = keys[i]
            x = z[i]
            old = depth[key]
            nearer: bool = Lt(x, old)
            if nearer
              depth[key] = x
              id[key] = i";
    let misses = [
        ("id[key] = i", "id[6 - key] = i"),
        ("depth[key] = x", "depth[key] = 1.0"),
        ("x = z[i]", "x = depth[0]"),
    ];
    only_where_right(text, &[super::run], "atomic Apply(Max)", &misses);
}

#[test]
fn a_rank_needs_keys_that_the_loop_leaves_alone() {
    let text = "
        fn f<N>(keys: [u64; N], next: [u32; 7], ranks: [u32; N])
          for i < N
            key = keys[i]
            old = next[key]
            new: u32 = Add(old, 1)
            next[key] = new
            ranks[i] = old";
    let misses = [
        ("ranks[i] = old", "ranks[i] = old\n            keys[N - 1 - i] = 3"),
        ("Add(old, 1)", "Mul(old, old)"),
    ];
    only_where_right(text, &[super::run], "for event", &misses);
}

#[test]
fn any_fold_that_is_read_is_a_scan_of_sorted_events() {
    let text = "
        fn f<N>(keys: [u64; N], head: [u64; 7], next: [u64; N])
          for i < N
            key = keys[i]
            old = head[key]
            next[i] = old
            head[key] = i";
    only_where_right(
        text,
        &[super::run],
        "fold Last",
        &[(
            "key = keys[i]",
            "key = head[0]\n            fits = 6 - key >= 0\n            check fits or OutOfBounds",
        )],
    );
}

#[test]
fn an_inner_loop_that_another_array_holds_stays_in_order() {
    let text = "
        fn f<N>(keys: [u64; N], head: [u64; 7], last: [u64; N, 3])
          for i < N
            for j < 3
              key = keys[i]
              old = head[key]
              head[key] = j
              last[i, 0] = old";
    let found = crate::testing::after(text, &[super::run]);
    let mut inner = found.lines().filter(|line| line.contains("for j"));
    assert!(
        found.contains("fold Last") && inner.next_back().unwrap().ends_with("Serial"),
        "{found}"
    );
}
