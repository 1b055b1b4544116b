// Every view, on static and dynamic shapes, with writes through one view read through another.
func.func private @printMemrefI32(memref<*xi32>)
func.func private @printMemrefF32(memref<*xf32>)
memref.global "private" constant @shape : memref<2xindex> = dense<[8, 3]>
memref.global "private" @rows : memref<index> = dense<4>

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c6 = arith.constant 6 : index
  %cell = memref.get_global @rows : memref<index>
  %rows = memref.load %cell[] : memref<index>
  %base = memref.alloc(%rows) : memref<?x6xi32>
  %flat = memref.collapse_shape %base [[0, 1]] : memref<?x6xi32> into memref<?xi32>
  %count = memref.dim %flat, %c0 : memref<?xi32>
  scf.for %i = %c0 to %count step %c1 {
    %v = arith.index_cast %i : index to i32
    memref.store %v, %flat[%i] : memref<?xi32>
  }

  %part = memref.subview %base[1, 1] [3, 2] [1, 3] : memref<?x6xi32> to memref<3x2xi32, strided<[6, 3], offset: 7>>
  %turned = memref.transpose %part (i, j) -> (j, i) : memref<3x2xi32, strided<[6, 3], offset: 7>> to memref<2x3xi32, strided<[3, 6], offset: 7>>
  %a = memref.cast %turned : memref<2x3xi32, strided<[3, 6], offset: 7>> to memref<*xi32>
  call @printMemrefI32(%a) : (memref<*xi32>) -> ()

  %column = memref.subview %base[0, %c2] [%rows, 1] [1, 1] : memref<?x6xi32> to memref<?xi32, strided<[6], offset: ?>>
  %minus = arith.constant -1 : i32
  memref.store %minus, %column[%c2] : memref<?xi32, strided<[6], offset: ?>>
  %cube = memref.expand_shape %base [[0], [1, 2]] output_shape [%rows, 2, 3] : memref<?x6xi32> into memref<?x2x3xi32>
  %b = memref.cast %cube : memref<?x2x3xi32> to memref<*xi32>
  call @printMemrefI32(%b) : (memref<*xi32>) -> ()

  // Windows that overlap, cut from the allocation behind a subview.
  %buffer, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %part : memref<3x2xi32, strided<[6, 3], offset: 7>> -> memref<i32>, index, index, index, index, index
  %windows = memref.reinterpret_cast %buffer to offset: [%offset], sizes: [%sizes#0, 4], strides: [%strides#1, 2] : memref<i32> to memref<?x4xi32, strided<[?, 2], offset: ?>>
  %c = memref.cast %windows : memref<?x4xi32, strided<[?, 2], offset: ?>> to memref<*xi32>
  call @printMemrefI32(%c) : (memref<*xi32>) -> ()
  %rank = memref.rank %c : memref<*xi32>
  vector.print %rank : index

  %shape = memref.get_global @shape : memref<2xindex>
  %tall = memref.reshape %base(%shape) : (memref<?x6xi32>, memref<2xindex>) -> memref<?x?xi32>
  %fixed = memref.cast %tall : memref<?x?xi32> to memref<8x3xi32>
  %corner = memref.subview %fixed[5, 1] [3, 2] [1, 1] : memref<8x3xi32> to memref<3x2xi32, strided<[3, 1], offset: 16>>
  %copy = memref.alloca() : memref<3x2xi32>
  memref.copy %corner, %copy : memref<3x2xi32, strided<[3, 1], offset: 16>> to memref<3x2xi32>
  %aligned = memref.assume_alignment %copy, 4 : memref<3x2xi32>
  %old = memref.atomic_rmw addi %minus, %aligned[%c1, %c1] : (i32, memref<3x2xi32>) -> i32
  %older = memref.generic_atomic_rmw %copy[%c0, %c0] : memref<3x2xi32> {
  ^bb0(%now: i32):
    %scaled = arith.muli %now, %old : i32
    memref.atomic_yield %scaled : i32
  }
  %d = memref.cast %copy : memref<3x2xi32> to memref<*xi32>
  call @printMemrefI32(%d) : (memref<*xi32>) -> ()
  scf.for %axis = %c0 to %c2 step %c1 {
    %extent = memref.dim %tall, %axis : memref<?x?xi32>
    vector.print %extent : index
  }

  // One pool of bytes, seen as floats, as their bits and as pairs of them.
  %c8 = arith.constant 8 : index
  %pool = memref.alloc() : memref<32xi8>
  %floats = memref.view %pool[%c8][] : memref<32xi8> to memref<2x3xf32>
  %bits = memref.view %pool[%c8][%c6] : memref<32xi8> to memref<?xi32>
  %pairs = memref.view %pool[%c0][] : memref<32xi8> to memref<4xi64>
  affine.parallel (%i, %j) = (0, 0) to (2, 3) {
    %v = affine.load %copy[%j, %i] : memref<3x2xi32>
    %f = arith.sitofp %v : i32 to f32
    affine.store %f, %floats[%i, %j] : memref<2x3xf32>
  }
  %word = memref.load %bits[%c1] : memref<?xi32>
  vector.print %word : i32
  %pair = memref.load %pairs[%c1] : memref<4xi64>
  memref.store %pair, %pairs[%c2] : memref<4xi64>
  %e = memref.cast %floats : memref<2x3xf32> to memref<*xf32>
  call @printMemrefF32(%e) : (memref<*xf32>) -> ()

  %short = memref.alloc() : memref<2xi32>
  memref.store %word, %short[%c1] : memref<2xi32>
  %long = memref.realloc %short(%c6) : memref<2xi32> to memref<?xi32>
  memref.alloca_scope {
    %kept = memref.load %long[%c1] : memref<?xi32>
    vector.print %kept : i32
  }
  memref.dealloc %base : memref<?x6xi32>
  return
}
