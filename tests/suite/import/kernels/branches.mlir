module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @zero_second(%x: memref<6xi32>) kernel {
      %c1 = arith.constant 1 : index
      %t = gpu.thread_id x
      %is_second = arith.cmpi eq, %t, %c1 : index
      cf.cond_br %is_second, ^store, ^end
    ^store:
      %zero = arith.constant 0 : i32
      memref.store %zero, %x[%t] : memref<6xi32>
      gpu.return
    ^end:
      gpu.return
    }
  }

  // Branches between blocks in a kernel, inside an asynchronous region.
  func.func @branches(%x: memref<6xi32>) {
    %c1 = arith.constant 1 : index
    %c6 = arith.constant 6 : index
    %token, %later = async.execute -> !async.value<memref<6xi32>> {
      gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
                 threads(%tx, %ty, %tz) in (%sx = %c6, %sy = %c1, %sz = %c1) {
        %four = arith.constant 4 : i32
        %six = arith.constant 6 : i32
        %v = memref.load %x[%tx] : memref<6xi32>
        %other, %valid = gpu.shuffle xor %v, %four, %six : i32
        cf.cond_br %valid, ^store(%other : i32), ^alone
      ^alone:
        %negated = arith.subi %four, %six : i32
        cf.br ^store(%negated : i32)
      ^store(%value: i32):
        memref.store %value, %x[%tx] : memref<6xi32>
        gpu.terminator
      }
      async.yield %x : memref<6xi32>
    }
    %same = async.await %later : !async.value<memref<6xi32>>
    gpu.launch_func @kernels::@zero_second blocks in (%c1, %c1, %c1) threads in (%c6, %c1, %c1)
        args(%same : memref<6xi32>)
    return
  }
}
