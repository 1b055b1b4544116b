// Spellings of earlier releases, a loop counter as an affine symbol, and attributes that do not matter.
// expect: 1163
#next = affine_map<()[s0] -> (s0 + 1)>
#loc = loc("model.py":3:4)
module attributes {dlti.dl_spec = #dlti.dl_spec<#dlti.dl_entry<i64, dense<64> : vector<2xi32>>, #dlti.dl_entry<"dlti.endianness", "little">>, llvm.data_layout = "e-z", "polygeist.target-cpu" = "x86-64"} {
  ml_program.global private mutable @seed(dense<0> : tensor<i64>) : tensor<i64>

  func private @second(%row: memref<4xi32, offset: ?, strides: [1]>) -> i32 {
    %c1 = constant 1 : index
    %v = load %row[%c1] : memref<4xi32, offset: ?, strides: [1]>
    return %v : i32
  }

  func @main() -> i32 attributes {llvm.linkage = #llvm.linkage<external>} {
    %c0 = constant 0 : index
    %c1 = constant 1 : index
    %c12 = std.constant 12 : index
    %unknown = llvm.mlir.undef : i32 loc(#loc)
    %flat = alloc(%c12) : memref<?xi32>
    scf.parallel (%i) = (%c0) to (%c12) step (%c1) {
      %v = index_cast %i : index to i32
      store %v, %flat[%i] : memref<?xi32>
      scf.yield
    }
    %grid = memref.expand_shape %flat [[0, 1]] : memref<?xi32> into memref<?x4xi32>
    %total = memref.alloc() : memref<i32>
    affine.for %i = 0 to 3 {
      affine.for %j = %i to #next()[%i] {
        %v = affine.load %grid[symbol(%i), %j] : memref<?x4xi32>
        %old = affine.load %total[] : memref<i32>
        %new = addi %old, %v : i32
        affine.store %new, %total[] : memref<i32>
      }
    }
    %row = memref.subview %grid[%c1, 0] [1, 4] [1, 1] : memref<?x4xi32> to memref<4xi32, offset: ?, strides: [1]>
    %five = call @second(%row) : (memref<4xi32, offset: ?, strides: [1]>) -> i32
    %tail = memref.reinterpret_cast %flat to offset: [8], sizes: [2], strides: [2] : memref<?xi32> to memref<2xi32, strided<[2]>>
    %ten = memref.load %tail[%c1] : memref<2xi32, strided<[2]>>
    gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
               threads(%tx, %ty, %tz) in (%sx = %c12, %sy = %c1, %sz = %c1) {
      %t = "gpu.thread_id"() {dimension = "x"} : () -> index
      %v = memref.load %flat[%t] : memref<?xi32>
      %sum = "gpu.all_reduce"(%v) ({}) {op = "add"} : (i32) -> i32
      memref.store %sum, %flat[%t] : memref<?xi32>
      gpu.terminator
    }
    // 15 * 66 + 5 * 10 + 123
    %diagonal = memref.load %total[] : memref<i32>
    %sum = memref.load %flat[%c0] : memref<?xi32>
    %a = muli %diagonal, %sum : i32
    %b = muli %five, %ten : i32
    %x = arith.constant 123.0 : f32
    %y = arith.maxf %x, %x : f32
    %c = fptosi %y : f32 to i32
    %ab = addi %a, %b : i32
    %abc = addi %ab, %c : i32
    return %abc : i32
  }

  module attributes {transform.with_named_sequence} {
    transform.named_sequence @__transform_main(%root: !transform.any_op) {
      transform.structured.retired_operation %root
      transform.yield
    }
  }
}
