// Hand-written kernels. Each public function is the entry of one test.
!shared = memref<16x17xi32, #gpu.address_space<workgroup>>
!dynamic = memref<?xi32, #gpu.address_space<workgroup>>
module attributes {gpu.container_module} {
  gpu.module @kernels {
    memref.global "private" @partial : memref<128xi32, 3>

    func.func private @twice(%x: i32) -> i32 {
      %y = arith.addi %x, %x : i32
      return %y : i32
    }

    // A sum of each row of 128, by a tree in workgroup memory.
    gpu.func @tree(%x: memref<?x128xi32>, %sums: memref<?xi32>) kernel {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c64 = arith.constant 64 : index
      %partial = memref.get_global @partial : memref<128xi32, 3>
      %row = gpu.block_id x
      %t = gpu.thread_id x
      %v = memref.load %x[%row, %t] : memref<?x128xi32>
      memref.store %v, %partial[%t] : memref<128xi32, 3>
      gpu.barrier
      %end = scf.while (%width = %c64) : (index) -> index {
        %more = arith.cmpi ugt, %width, %c0 : index
        scf.condition(%more) %width : index
      } do {
      ^bb0(%width: index):
        %active = arith.cmpi ult, %t, %width : index
        scf.if %active {
          %other = arith.addi %t, %width : index
          %a = memref.load %partial[%t] : memref<128xi32, 3>
          %b = memref.load %partial[%other] : memref<128xi32, 3>
          %sum = arith.addi %a, %b : i32
          memref.store %sum, %partial[%t] : memref<128xi32, 3>
        }
        gpu.barrier
        %half = arith.shrui %width, %c1 : index
        scf.yield %half : index
      }
      %first = arith.cmpi eq, %t, %c0 : index
      scf.if %first {
        %sum = memref.load %partial[%c0] : memref<128xi32, 3>
        memref.store %sum, %sums[%row] : memref<?xi32>
      }
      gpu.return
    }

    // x[i] += 2 * x[n - 1 - i], in one block of any size.
    gpu.func @mirror(%x: memref<?xi32>) private(%own: memref<1xi32, #gpu.address_space<private>>) kernel {
      %c0 = arith.constant 0 : index
      %t = gpu.global_id x
      %n = gpu.block_dim x
      %bytes = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
      %staged = memref.view %bytes[%c0][%n] : memref<?xi8, #gpu.address_space<workgroup>> to !dynamic
      %v = memref.load %x[%t] : memref<?xi32>
      %doubled = func.call @twice(%v) : (i32) -> i32
      memref.store %doubled, %staged[%t] : !dynamic
      memref.store %v, %own[%c0] : memref<1xi32, #gpu.address_space<private>>
      gpu.barrier
      %other = affine.apply affine_map<(t, n) -> (n - 1 - t)>(%t, %n)
      %a = memref.load %staged[%other] : !dynamic
      %b = memref.load %own[%c0] : memref<1xi32, #gpu.address_space<private>>
      %sum = arith.addi %a, %b : i32
      memref.store %sum, %x[%t] : memref<?xi32>
      gpu.return
    }
  }

  func.func @row_sums(%x: memref<?x128xi32>) -> memref<?xi32> {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c128 = arith.constant 128 : index
    %junk = arith.constant 99 : i32
    %rows = memref.dim %x, %c0 : memref<?x128xi32>
    %sums = memref.alloc(%rows) : memref<?xi32>
    %t0 = gpu.wait async
    %dx, %t1 = gpu.alloc async [%t0] (%rows) : memref<?x128xi32>
    %ds, %t2 = gpu.alloc async [%t1] (%rows) : memref<?xi32>
    %t3 = gpu.memcpy async [%t2] %dx, %x : memref<?x128xi32>, memref<?x128xi32>
    %t4 = gpu.memset async [%t3] %ds, %junk : memref<?xi32>, i32
    %t5 = gpu.launch_func async [%t4] @kernels::@tree blocks in (%rows, %c1, %c1) threads in (%c128, %c1, %c1)
        args(%dx : memref<?x128xi32>, %ds : memref<?xi32>)
    %t6 = gpu.memcpy async [%t5] %sums, %ds : memref<?xi32>, memref<?xi32>
    %t7 = gpu.dealloc async [%t6] %dx : memref<?x128xi32>
    gpu.wait [%t7]
    return %sums : memref<?xi32>
  }

  func.func @mirror(%x: memref<?xi32>) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %n = memref.dim %x, %c0 : memref<?xi32>
    %size = arith.muli %n, %c4 : index
    %bytes = arith.index_cast %size : index to i32
    gpu.launch_func @kernels::@mirror blocks in (%c1, %c1, %c1) threads in (%n, %c1, %c1)
        dynamic_shared_memory_size %bytes args(%x : memref<?xi32>)
    return
  }

  // A product in tiles, whose sum each thread carries across the barriers.
  func.func @product(%a: memref<32x48xi32>, %b: memref<48x32xi32>, %c: memref<32x32xi32>) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c16 = arith.constant 16 : index
    %c48 = arith.constant 48 : index
    %zero = arith.constant 0 : i32
    gpu.launch blocks(%bx, %by, %bz) in (%gx = %c2, %gy = %c2, %gz = %c1)
               threads(%tx, %ty, %tz) in (%sx = %c16, %sy = %c16, %sz = %c1)
               workgroup(%left: !shared, %right: !shared) {
      %i = affine.apply affine_map<(b, t) -> (b * 16 + t)>(%by, %ty)
      %j = affine.apply affine_map<(b, t) -> (b * 16 + t)>(%bx, %tx)
      %total = scf.for %k = %c0 to %c48 step %c16 iter_args(%outer = %zero) -> i32 {
        %column = arith.addi %k, %tx : index
        %row = arith.addi %k, %ty : index
        %u = memref.load %a[%i, %column] : memref<32x48xi32>
        %v = memref.load %b[%row, %j] : memref<48x32xi32>
        memref.store %u, %left[%ty, %tx] : !shared
        memref.store %v, %right[%ty, %tx] : !shared
        gpu.barrier
        %inner = scf.for %p = %c0 to %c16 step %c1 iter_args(%sum = %outer) -> i32 {
          %x = memref.load %left[%ty, %p] : !shared
          %y = memref.load %right[%p, %tx] : !shared
          %term = arith.muli %x, %y : i32
          %next = arith.addi %sum, %term : i32
          scf.yield %next : i32
        }
        gpu.barrier
        scf.yield %inner : i32
      }
      memref.store %total, %c[%i, %j] : memref<32x32xi32>
      gpu.terminator
    }
    return
  }

  // Row r of the output holds what the r-th exchange gives each of 16 by 4 threads.
  func.func @exchanges(%x: memref<64xi32>, %out: memref<10x64xi32>) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %c16 = arith.constant 16 : index
    gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
               threads(%tx, %ty, %tz) in (%sx = %c16, %sy = %c4, %sz = %c1) {
      %one = arith.constant 1 : i32
      %five = arith.constant 5 : i32
      %width = arith.constant 32 : i32
      %warp = gpu.subgroup_id : index
      %lane = gpu.lane_id
      %t = affine.apply affine_map<(w, l) -> (w * 32 + l)>(%warp, %lane)
      %v = affine.load %x[%ty * 16 + %tx] : memref<64xi32>
      %xor, %valid0 = gpu.shuffle xor %v, %five, %width : i32
      %up, %valid1 = gpu.shuffle up %v, %five, %width : i32
      %down, %valid2 = gpu.shuffle down %v, %five, %width : i32
      %idx, %valid3 = gpu.shuffle idx %v, %five, %width : i32
      %flag = arith.extui %valid2 : i1 to i32
      %sum = gpu.all_reduce add %v uniform {} : (i32) -> i32
      %least = gpu.all_reduce %v uniform {
      ^bb0(%a: i32, %b: i32):
        %m = arith.minsi %a, %b : i32
        gpu.yield %m : i32
      } : (i32) -> i32
      %most = gpu.subgroup_reduce maxsi %v : (i32) -> i32
      %cluster = gpu.subgroup_reduce add %v cluster(size = 4, stride = 2) : (i32) -> i32
      // Only the second warp takes a turn of this loop.
      %turned = scf.for %turn = %c0 to %warp step %c1 iter_args(%held = %v) -> i32 {
        %next, %valid = gpu.shuffle xor %held, %one, %width : i32
        scf.yield %next : i32
      }
      %all = vector.from_elements %xor, %up, %down, %idx, %flag, %sum, %least, %most, %cluster, %turned : vector<10xi32>
      vector.transfer_write %all, %out[%c0, %t] {permutation_map = affine_map<(r, t) -> (r)>} : vector<10xi32>, memref<10x64xi32>
      gpu.terminator
    }
    return
  }

  // 4096 threads in a block and 70000 blocks along y are both past the limits of every card.
  func.func @oversized(%wide: memref<2x4096xi32>, %tall: memref<70000xi32>) {
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c4096 = arith.constant 4096 : index
    %c70000 = arith.constant 70000 : index
    gpu.launch blocks(%bx, %by, %bz) in (%gx = %c2, %gy = %c1, %gz = %c1)
               threads(%tx, %ty, %tz) in (%sx = %c4096, %sy = %c1, %sz = %c1) {
      %v = memref.load %wide[%bx, %tx] : memref<2x4096xi32>
      %sum = gpu.all_reduce add %v uniform {} : (i32) -> i32
      // Every thread writes the one element.
      memref.store %sum, %wide[%bx, %c1] : memref<2x4096xi32>
      gpu.terminator
    }
    gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c70000, %gz = %c1)
               threads(%tx, %ty, %tz) in (%sx = %c1, %sy = %c1, %sz = %c1) {
      %v = arith.index_cast %by : index to i32
      memref.store %v, %tall[%by] : memref<70000xi32>
      gpu.terminator
    }
    return
  }

  func.func @histogram(%keys: memref<96xi32>, %counts: memref<5xi32>) {
    %c1 = arith.constant 1 : index
    %c3 = arith.constant 3 : index
    %c32 = arith.constant 32 : index
    gpu.launch blocks(%bx, %by, %bz) in (%gx = %c3, %gy = %c1, %gz = %c1)
               threads(%tx, %ty, %tz) in (%sx = %c32, %sy = %c1, %sz = %c1) {
      %one = arith.constant 1 : i32
      %key = affine.load %keys[%bx * 32 + %tx] : memref<96xi32>
      %bin = arith.index_cast %key : i32 to index
      %old = memref.atomic_rmw addi %one, %counts[%bin] : (i32, memref<5xi32>) -> i32
      gpu.terminator
    }
    return
  }

  func.func @greet(%x: memref<2xf32>) {
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
               threads(%tx, %ty, %tz) in (%sx = %c2, %sy = %c1, %sz = %c1) {
      %v = memref.load %x[%tx] : memref<2xf32>
      gpu.printf "thread %lld of %03d: %.2f%%\n", %tx, %sx, %v : index, index, f32
      gpu.terminator
    }
    return
  }

  func.func @divergent() {
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
               threads(%tx, %ty, %tz) in (%sx = %c2, %sy = %c1, %sz = %c1) {
      %first = arith.cmpi ult, %tx, %c1 : index
      scf.if %first {
        gpu.barrier // divergent
      }
      gpu.terminator
    }
    return
  }
}
