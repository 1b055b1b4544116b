// Memrefs that loops swap, that branches choose, and that outlive the block that allocates them.
func.func private @printMemrefI32(memref<*xi32>)
memref.global "private" @first : memref<6xi32> = dense<[1, 0, 0, 0, 0, 2]>
memref.global "private" @second : memref<6xi32> = uninitialized

func.func private @smooth(%from: memref<6xi32>, %to: memref<6xi32>) {
  affine.for %i = 0 to 6 {
    %left = affine.load %from[(%i + 5) mod 6] : memref<6xi32>
    %own = affine.load %from[%i] : memref<6xi32>
    %sum = arith.addi %left, %own : i32
    affine.store %sum, %to[%i] : memref<6xi32>
  }
  return
}

func.func private @show(%array: memref<6xi32>) {
  %unranked = memref.cast %array : memref<6xi32> to memref<*xi32>
  call @printMemrefI32(%unranked) : (memref<*xi32>) -> ()
  return
}

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %first = memref.get_global @first : memref<6xi32>
  %second = memref.get_global @second : memref<6xi32>
  %swapped:2 = scf.for %t = %c0 to %c3 step %c1 iter_args(%now = %first, %next = %second) -> (memref<6xi32>, memref<6xi32>) {
    func.call @smooth(%now, %next) : (memref<6xi32>, memref<6xi32>) -> ()
    scf.yield %next, %now : memref<6xi32>, memref<6xi32>
  }
  call @show(%swapped#0) : (memref<6xi32>) -> ()

  %limit = arith.constant 100 : i32
  %grown = scf.while (%now = %swapped#0) : (memref<6xi32>) -> memref<6xi32> {
    %head = memref.load %now[%c0] : memref<6xi32>
    %small = arith.cmpi slt, %head, %limit : i32
    scf.condition(%small) %now : memref<6xi32>
  } do {
  ^bb0(%now: memref<6xi32>):
    %fresh = memref.alloc() : memref<6xi32>
    func.call @smooth(%now, %fresh) : (memref<6xi32>, memref<6xi32>) -> ()
    scf.yield %fresh : memref<6xi32>
  }
  call @show(%grown) : (memref<6xi32>) -> ()

  scf.for %i = %c0 to %c3 step %c1 {
    %v = memref.load %grown[%i] : memref<6xi32>
    %odd = arith.trunci %v : i32 to i1
    %chosen = scf.if %odd -> memref<6xi32> {
      %fresh = memref.alloc() : memref<6xi32>
      func.call @smooth(%grown, %fresh) : (memref<6xi32>, memref<6xi32>) -> ()
      scf.yield %fresh : memref<6xi32>
    } else {
      scf.yield %first : memref<6xi32>
    }
    %target = arith.select %odd, %second, %chosen : memref<6xi32>
    memref.store %v, %target[%i] : memref<6xi32>
    func.call @show(%chosen) : (memref<6xi32>) -> ()
  }
  call @show(%second) : (memref<6xi32>) -> ()
  return
}
