func.func private @printMemrefI32(memref<*xi32>)

func.func @show(%m: memref<3x5xi32>) {
  %any = memref.cast %m : memref<3x5xi32> to memref<*xi32>
  call @printMemrefI32(%any) : (memref<*xi32>) -> ()
  return
}

func.func @masked(%m: memref<3x5xi32>, %rows: index, %columns: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %padding = arith.constant -1 : i32
  %others = arith.constant dense<[-5, -6, -7, -8]> : vector<4xi32>
  %holes = arith.constant dense<[true, false, true, true]> : vector<4xi1>
  %row = vector.create_mask %columns : vector<4xi1>
  %both = vector.create_mask %rows, %columns : vector<2x4xi1>
  %fixed = vector.constant_mask [2] : vector<4xi1>

  %a = vector.maskedload %m[%c2, %c2], %row, %others : memref<3x5xi32>, vector<4xi1>, vector<4xi32> into vector<4xi32>
  vector.print %a : vector<4xi32>
  %b = vector.expandload %m[%c1, %c2], %holes, %others : memref<3x5xi32>, vector<4xi1>, vector<4xi32> into vector<4xi32>
  vector.print %b : vector<4xi32>
  %offsets = arith.constant dense<[3, 900, 0, 2]> : vector<4xi32>
  %c = vector.gather %m[%c1, %c1][%offsets], %holes, %others : memref<3x5xi32>, vector<4xi32>, vector<4xi1>, vector<4xi32> into vector<4xi32>
  vector.print %c : vector<4xi32>
  %d = vector.transfer_read %m[%c1, %c1], %padding, %both {in_bounds = [true, true]} : memref<3x5xi32>, vector<2x4xi32>
  vector.print %d : vector<2x4xi32>
  %e = vector.mask %both { vector.transfer_read %m[%c0, %c1], %padding {in_bounds = [true, true], permutation_map = affine_map<(i, j) -> (j, i)>} : memref<3x5xi32>, vector<4x2xi32> } : vector<2x4xi1> -> vector<4x2xi32>
  vector.print %e : vector<4x2xi32>
  %f = vector.transpose %e, [1, 0] : vector<4x2xi32> to vector<2x4xi32>
  %g = vector.mask %both { vector.multi_reduction <add>, %f, %others [0] : vector<2x4xi32> to vector<4xi32> } : vector<2x4xi1> -> vector<4xi32>
  vector.print %g : vector<4xi32>
  %h = vector.mask %row { vector.reduction <mul>, %others : vector<4xi32> into i32 } : vector<4xi1> -> i32
  vector.print %h : i32
  %steps = vector.step : vector<4xindex>
  %i = arith.index_cast %steps : vector<4xindex> to vector<4xi32>

  vector.maskedstore %m[%c0, %c1], %fixed, %others : memref<3x5xi32>, vector<4xi1>, vector<4xi32>
  vector.compressstore %m[%c2, %c2], %holes, %i : memref<3x5xi32>, vector<4xi1>, vector<4xi32>
  vector.scatter %m[%c1, %c0][%offsets], %holes, %g : memref<3x5xi32>, vector<4xi32>, vector<4xi1>, vector<4xi32>
  call @show(%m) : (memref<3x5xi32>) -> ()
  vector.mask %both { vector.transfer_write %d, %m[%c0, %c0] {in_bounds = [true, true]} : vector<2x4xi32>, memref<3x5xi32> } : vector<2x4xi1>
  call @show(%m) : (memref<3x5xi32>) -> ()
  return
}

func.func @main() {
  %m = memref.alloc() : memref<3x5xi32>
  affine.for %i = 0 to 3 {
    affine.for %j = 0 to 5 {
      %at = affine.apply affine_map<(i, j) -> (10 * i + j + 1)>(%i, %j)
      %v = arith.index_cast %at : index to i32
      affine.store %v, %m[%i, %j] : memref<3x5xi32>
    }
  }
  affine.for %rows = 0 to 3 {
    %columns = affine.apply affine_map<(i) -> (3 - i)>(%rows)
    func.call @masked(%m, %rows, %columns) : (memref<3x5xi32>, index, index) -> ()
  }
  return
}
