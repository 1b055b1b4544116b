// Each integer operation, on loaded values, on loop counters and on narrow types.
memref.global "private" constant @left : memref<8xi32> = dense<[7, -7, 7, -7, 0, 2147483647, -2147483647, 96]>
memref.global "private" constant @right : memref<8xi32> = dense<[2, 2, -2, -2, 5, 3, 7, 96]>

func.func private @binary(%a: i32, %b: i32) -> vector<35xi32> {
  %c7 = arith.constant 7 : i32
  %by = arith.andi %b, %c7 : i32
  %c3 = arith.constant 3 : i32
  %addi = arith.addi %a, %b : i32
  %subi = arith.subi %a, %b : i32
  %muli = arith.muli %a, %b : i32
  %divsi = arith.divsi %a, %b : i32
  %divui = arith.divui %a, %b : i32
  %remsi = arith.remsi %a, %b : i32
  %remui = arith.remui %a, %b : i32
  %floordivsi = arith.floordivsi %a, %b : i32
  %ceildivsi = arith.ceildivsi %a, %b : i32
  %ceildivui = arith.ceildivui %a, %b : i32
  %minsi = arith.minsi %a, %b : i32
  %minui = arith.minui %a, %b : i32
  %maxsi = arith.maxsi %a, %b : i32
  %maxui = arith.maxui %a, %b : i32
  %andi = arith.andi %a, %b : i32
  %ori = arith.ori %a, %b : i32
  %xori = arith.xori %a, %b : i32
  %shli = arith.shli %a, %by : i32
  %shrsi = arith.shrsi %a, %by : i32
  %shrui = arith.shrui %a, %by : i32
  %shli3 = arith.shli %a, %c3 : i32
  %shrsi3 = arith.shrsi %a, %c3 : i32
  %shrui3 = arith.shrui %a, %c3 : i32
  %andi3 = arith.andi %a, %c3 : i32
  %divsi3 = arith.divsi %a, %c3 : i32
  %remsi3 = arith.remsi %a, %c3 : i32
  %floordivsi3 = arith.floordivsi %a, %c3 : i32
  %ceildivsi3 = arith.ceildivsi %a, %c3 : i32
  %absi = math.absi %a : i32
  %ctpop = math.ctpop %a : i32
  %ctlz = math.ctlz %a : i32
  %cttz = math.cttz %a : i32
  %pow = math.ipowi %by, %by : i32
  %low, %high = arith.mulsi_extended %a, %b : i32
  %ulow, %uhigh = arith.mului_extended %a, %b : i32
  %all = vector.from_elements %addi, %subi, %muli, %divsi, %divui, %remsi, %remui, %floordivsi, %ceildivsi, %ceildivui, %minsi, %minui, %maxsi, %maxui, %andi, %ori, %xori, %shli, %shrsi, %shrui, %shli3, %shrsi3, %shrui3, %andi3, %divsi3, %remsi3, %floordivsi3, %ceildivsi3, %absi, %ctpop, %ctlz, %cttz, %pow, %high, %uhigh : vector<35xi32>
  return %all : vector<35xi32>
}

func.func private @compare(%a: i32, %b: i32) -> vector<16xi8> {
  %is_eq = arith.cmpi eq, %a, %b : i32
  %is_ne = arith.cmpi ne, %a, %b : i32
  %is_slt = arith.cmpi slt, %a, %b : i32
  %is_sle = arith.cmpi sle, %a, %b : i32
  %is_sgt = arith.cmpi sgt, %a, %b : i32
  %is_sge = arith.cmpi sge, %a, %b : i32
  %is_ult = arith.cmpi ult, %a, %b : i32
  %is_ule = arith.cmpi ule, %a, %b : i32
  %is_ugt = arith.cmpi ugt, %a, %b : i32
  %is_uge = arith.cmpi uge, %a, %b : i32
  %sum, %carry = arith.addui_extended %a, %b : i32, i1
  %odd = arith.trunci %a : i32 to i1
  %both = arith.addi %odd, %is_slt : i1
  %eq = arith.extui %is_eq : i1 to i8
  %ne = arith.extui %is_ne : i1 to i8
  %slt = arith.extui %is_slt : i1 to i8
  %sle = arith.extui %is_sle : i1 to i8
  %sgt = arith.extui %is_sgt : i1 to i8
  %sge = arith.extui %is_sge : i1 to i8
  %ult = arith.extui %is_ult : i1 to i8
  %ule = arith.extui %is_ule : i1 to i8
  %ugt = arith.extui %is_ugt : i1 to i8
  %uge = arith.extui %is_uge : i1 to i8
  %carried = arith.extui %carry : i1 to i8
  %signed = arith.extsi %odd : i1 to i8
  %sum1 = arith.extui %both : i1 to i8
  %byte = arith.trunci %a : i32 to i8
  %square = arith.muli %byte, %byte : i8
  %picked = arith.select %is_slt, %byte, %square : i8
  %all = vector.from_elements %eq, %ne, %slt, %sle, %sgt, %sge, %ult, %ule, %ugt, %uge, %carried, %signed, %sum1, %byte, %square, %picked : vector<16xi8>
  return %all : vector<16xi8>
}

func.func private @indices(%a: i32, %b: i32) -> vector<27xindex> {
  %x = index.casts %a : i32 to index
  %y = arith.index_cast %b : i32 to index
  %two = index.constant 2
  %prime = arith.constant 6364136223846793005 : index
  %below = index.cmp ult(%x, %y)
  %wide = arith.extsi %a : i32 to i128
  %huge = arith.constant 36893488147419103232 : i128
  %odd = arith.constant 18446744073709551629 : i128
  %product = arith.muli %wide, %huge : i128
  %quotient = arith.divsi %product, %odd : i128
  %add = index.add %x, %y
  %sub = index.sub %x, %y
  %mul = index.mul %x, %y
  %divs = index.divs %x, %y
  %divu = index.divu %x, %y
  %rems = index.rems %x, %y
  %remu = index.remu %x, %y
  %floordivs = index.floordivs %x, %y
  %ceildivs = index.ceildivs %x, %y
  %ceildivu = index.ceildivu %x, %y
  %mins = index.mins %x, %y
  %minu = index.minu %x, %y
  %maxs = index.maxs %x, %y
  %maxu = index.maxu %x, %y
  %and = index.and %x, %y
  %or = index.or %x, %y
  %xor = index.xor %x, %y
  %shl = index.shl %x, %two
  %shrs = index.shrs %x, %two
  %shru = index.shru %x, %two
  %unsigned = index.castu %a : i32 to index
  %zext = arith.index_castui %b : i32 to index
  %least = arith.select %below, %x, %y : index
  %bits = index.sizeof
  %hash = arith.muli %x, %prime : index
  %bucket = arith.remui %hash, %y : index
  %narrow = arith.index_cast %quotient : i128 to index
  %all = vector.from_elements %add, %sub, %mul, %divs, %divu, %rems, %remu, %floordivs, %ceildivs, %ceildivu, %mins, %minu, %maxs, %maxu, %and, %or, %xor, %shl, %shrs, %shru, %unsigned, %zext, %least, %bits, %hash, %bucket, %narrow : vector<27xindex>
  return %all : vector<27xindex>
}

func.func @main() {
  %out0 = memref.alloc() : memref<8x35xi32>
  %out1 = memref.alloc() : memref<8x35xi32>
  %out2 = memref.alloc() : memref<8x16xi8>
  %out3 = memref.alloc() : memref<8x16xi8>
  %out4 = memref.alloc() : memref<8x27xindex>
  %out5 = memref.alloc() : memref<8x27xindex>
  affine.for %i = 0 to 8 {
    %left = memref.get_global @left : memref<8xi32>
    %right = memref.get_global @right : memref<8xi32>
    %a = affine.load %left[%i] : memref<8xi32>
    %b = affine.load %right[%i] : memref<8xi32>
    %p = affine.apply affine_map<(i) -> (i * 13 - 40)>(%i)
    %q = affine.apply affine_map<(i) -> (i * 2 - 5)>(%i)
    %x = arith.index_cast %p : index to i32
    %y = arith.index_cast %q : index to i32
    %r0 = func.call @binary(%a, %b) : (i32, i32) -> vector<35xi32>
    affine.vector_store %r0, %out0[%i, 0] : memref<8x35xi32>, vector<35xi32>
    %r1 = func.call @binary(%x, %y) : (i32, i32) -> vector<35xi32>
    affine.vector_store %r1, %out1[%i, 0] : memref<8x35xi32>, vector<35xi32>
    %r2 = func.call @compare(%a, %b) : (i32, i32) -> vector<16xi8>
    affine.vector_store %r2, %out2[%i, 0] : memref<8x16xi8>, vector<16xi8>
    %r3 = func.call @compare(%x, %y) : (i32, i32) -> vector<16xi8>
    affine.vector_store %r3, %out3[%i, 0] : memref<8x16xi8>, vector<16xi8>
    %r4 = func.call @indices(%a, %b) : (i32, i32) -> vector<27xindex>
    affine.vector_store %r4, %out4[%i, 0] : memref<8x27xindex>, vector<27xindex>
    %r5 = func.call @indices(%x, %y) : (i32, i32) -> vector<27xindex>
    affine.vector_store %r5, %out5[%i, 0] : memref<8x27xindex>, vector<27xindex>
  }
  affine.for %i = 0 to 8 {
    %v0 = affine.vector_load %out0[%i, 0] : memref<8x35xi32>, vector<35xi32>
    vector.print %v0 : vector<35xi32>
    %v1 = affine.vector_load %out1[%i, 0] : memref<8x35xi32>, vector<35xi32>
    vector.print %v1 : vector<35xi32>
    %v2 = affine.vector_load %out2[%i, 0] : memref<8x16xi8>, vector<16xi8>
    vector.print %v2 : vector<16xi8>
    %v3 = affine.vector_load %out3[%i, 0] : memref<8x16xi8>, vector<16xi8>
    vector.print %v3 : vector<16xi8>
    %v4 = affine.vector_load %out4[%i, 0] : memref<8x27xindex>, vector<27xindex>
    vector.print %v4 : vector<27xindex>
    %v5 = affine.vector_load %out5[%i, 0] : memref<8x27xindex>, vector<27xindex>
    vector.print %v5 : vector<27xindex>
  }
  return
}
