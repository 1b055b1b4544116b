// The loops and branches of affine and scf, with carried values, reductions and calls.
func.func private @collatz(%start: i64) -> i64 {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %three = arith.constant 3 : i64
  %end:2 = scf.while (%n = %start, %steps = %zero) : (i64, i64) -> (i64, i64) {
    %more = arith.cmpi ne, %n, %one : i64
    scf.condition(%more) %steps, %n : i64, i64
  } do {
  ^bb0(%steps: i64, %n: i64):
    %odd = arith.trunci %n : i64 to i1
    %next = scf.if %odd -> i64 {
      %triple = arith.muli %n, %three : i64
      %up = arith.addi %triple, %one : i64
      scf.yield %up : i64
    } else {
      %half = arith.shrui %n, %one : i64
      scf.yield %half : i64
    }
    %counted = arith.addi %steps, %one : i64
    scf.yield %next, %counted : i64, i64
  }
  return %end#0 : i64
}

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c50 = arith.constant 50 : index
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %data = memref.alloc() : memref<50xi64>
  scf.forall (%i) in (50) {
    %n = arith.index_cast %i : index to i64
    %start = arith.addi %n, %one : i64
    %steps = func.call @collatz(%start) : (i64) -> i64
    memref.store %steps, %data[%i] : memref<50xi64>
  }

  // Carried values change places all at once.
  %fibonacci:2 = affine.for %i = 0 to 40 iter_args(%a = %zero, %b = %one) -> (i64, i64) {
    %sum = arith.addi %a, %b : i64
    affine.yield %b, %sum : i64, i64
  }
  vector.print %fibonacci#0 : i64

  // Tiles with a ragged edge, bounds of several results, and a condition with an equation.
  %tiled = affine.for %t = 0 to 50 step 16 iter_args(%outer = %zero) -> i64 {
    %inner = affine.for %i = max affine_map<(t) -> (t, 3)>(%t) to min affine_map<(t) -> (t + 16, 47)>(%t) iter_args(%sum = %outer) -> i64 {
      %term = affine.if affine_set<(i) : (i mod 3 == 0, i - 10 >= 0)>(%i) -> i64 {
        %v = affine.load %data[(%i - 60) floordiv 7 + 9] : memref<50xi64>
        affine.yield %v : i64
      } else {
        %v = affine.load %data[(%i - 20) ceildiv 3 + (%i - 30) mod 7 + 8] : memref<50xi64>
        affine.yield %v : i64
      }
      %next = arith.addi %sum, %term : i64
      affine.yield %next : i64
    }
    affine.yield %inner : i64
  }
  vector.print %tiled : i64

  %reduced:3 = affine.parallel (%i, %j) = (0, 1) to (5, min(10, 12)) step (1, 2) reduce ("addi", "ori", "andi") -> (i64, i64, i64) {
    %at = affine.linearize_index [%i, %j] by (5, 10) : index
    %v = memref.load %data[%at] : memref<50xi64>
    affine.yield %v, %v, %v : i64, i64, i64
  }
  vector.print %reduced#0 : i64
  vector.print %reduced#1 : i64
  vector.print %reduced#2 : i64

  %both:2 = scf.parallel (%i) = (%c1) to (%c50) step (%c3) init (%one, %zero) -> (i64, i64) {
    %digits:3 = affine.delinearize_index %i into (2, 5, 5) : index, index, index
    %least = affine.min affine_map<(a, b) -> (a + 1, b)>(%digits#1, %digits#2)
    %most = affine.max affine_map<(a, b) -> (a * 2, b)>(%digits#0, %least)
    %weight = arith.index_cast %most : index to i64
    %v = memref.load %data[%i] : memref<50xi64>
    scf.reduce(%weight, %v : i64, i64) {
    ^bb0(%a: i64, %b: i64):
      %sum = arith.addi %a, %b : i64
      scf.reduce.return %sum : i64
    }, {
    ^bb0(%a: i64, %b: i64):
      %mixed = arith.xori %a, %b : i64
      scf.reduce.return %mixed : i64
    }
  }
  vector.print %both#0 : i64
  vector.print %both#1 : i64

  // A counter of a narrow type from below zero, a loaded step, and a loop that never runs.
  %from = arith.constant -9 : i32
  %to = arith.constant 20 : i32
  %loaded = memref.load %data[%c3] : memref<50xi64>
  %step = arith.trunci %loaded : i64 to i32
  %narrow = scf.for %i = %from to %to step %step iter_args(%sum = %from) -> i32 : i32 {
    %next = arith.addi %sum, %i : i32
    scf.yield %next : i32
  }
  %never = scf.for %i = %to to %from step %step iter_args(%sum = %narrow) -> i32 : i32 {
    scf.yield %i : i32
  }
  vector.print %never : i32
  %low = arith.constant 120 : i8
  %high = arith.constant 140 : i8
  %four = arith.constant 4 : i8
  %last = scf.for unsigned %i = %low to %high step %four iter_args(%seen = %low) -> i8 : i8 {
    scf.yield %i : i8
  }
  vector.print %last : i8

  scf.for %i = %c0 to %c3 step %c1 {
    %chosen = scf.index_switch %i -> i64
    case 2 { scf.yield %tiled : i64 }
    case 0 { scf.yield %one : i64 }
    default {
      %inner = scf.execute_region -> i64 { scf.yield %loaded : i64 }
      scf.yield %inner : i64
    }
    vector.print %chosen : i64
  }
  %positive = arith.cmpi sgt, %loaded, %zero : i64
  cf.assert %positive, "a count of steps is positive"
  return
}
