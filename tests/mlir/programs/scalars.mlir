func.func @floats(%a: tensor<6xf32>, %b: tensor<6xf32>) -> (tensor<6xf32>, tensor<6xi1>, tensor<6xf16>) {
  %half = arith.constant dense<0.5> : tensor<6xf32>
  %0 = arith.mulf %a, %half fastmath<nnan,contract> : tensor<6xf32>
  %1 = math.fma %0, %b, %a : tensor<6xf32>
  %2 = arith.cmpf ule, %1, %b : tensor<6xf32>
  %3 = arith.select %2, %1, %b : tensor<6xi1>, tensor<6xf32>
  %4 = arith.truncf %3 : tensor<6xf32> to tensor<6xf16>
  %true = arith.constant true
  %5 = arith.select %true, %3, %a : tensor<6xf32>
  return %5, %2, %4 : tensor<6xf32>, tensor<6xi1>, tensor<6xf16>
}
// -----
func.func @extended(%a: tensor<6xi32>, %b: tensor<6xi64>) -> (tensor<6xi32>, tensor<6xi64>, tensor<6xi64>, tensor<6xi1>) {
  %k = arith.constant dense<0x7654321F> : tensor<6xi32>
  %m = arith.constant dense<-8526495043095935641> : tensor<6xi64>
  %low, %high = arith.mulsi_extended %a, %k : tensor<6xi32>
  %n = arith.muli %b, %m overflow<none> : tensor<6xi64>
  %s:2 = arith.mulsi_extended %n, %m : tensor<6xi64>
  %u:2 = arith.mului_extended %n, %m : tensor<6xi64>
  %sum, %carry = arith.addui_extended %a, %k : tensor<6xi32>, tensor<6xi1>
  return %high, %s#1, %u#1, %carry : tensor<6xi32>, tensor<6xi64>, tensor<6xi64>, tensor<6xi1>
}
// -----
func.func @classes(%a: tensor<4xf32>) -> (tensor<4xi1>, tensor<4xi1>, tensor<4xi1>) {
  %special = arith.constant dense<[0x7FC00000, 0xFF800000, 1.5, -2.0e+00]> : tensor<4xf32>
  %x = arith.addf %a, %special : tensor<4xf32>
  %0 = math.isnan %x : tensor<4xf32>
  %1 = math.isinf %x : tensor<4xf32>
  %2 = math.isfinite %x : tensor<4xf32>
  return %0, %1, %2 : tensor<4xi1>, tensor<4xi1>, tensor<4xi1>
}
// -----
func.func @constants() -> (tensor<2x2xf32>, tensor<3xi16>, tensor<2xf16>, tensor<3xi1>, tensor<2xi32>, tensor<2xi8>) {
  %0 = arith.constant dense<"0x0000803F000000400000404000008040"> : tensor<2x2xf32>
  %1 = arith.constant dense_resource<blob> : tensor<3xi16>
  %2 = arith.constant dense<[0x7C00, 1.]> : tensor<2xf16>
  %3 = arith.constant dense<[true, false, true]> : tensor<3xi1>
  %4 = arith.constant dense<"0x07000000"> : tensor<2xi32>
  %5 = util.unfoldable_constant dense<[255, -128]> : tensor<2xi8>
  return %0, %1, %2, %3, %4, %5 : tensor<2x2xf32>, tensor<3xi16>, tensor<2xf16>, tensor<3xi1>, tensor<2xi32>, tensor<2xi8>
}
{-#
  dialect_resources: {
    builtin: {
      blob: "0x0200000001000200FFFF"
    }
  }
#-}
// -----
func.func @affine_on_data(%a: tensor<?xi32>) -> tensor<?xi32> {
  %0 = linalg.map ins(%a : tensor<?xi32>) outs(%a : tensor<?xi32>) (%x: i32, %o: i32) {
    %i = linalg.index 0 : index
    %v = arith.index_cast %x : i32 to index
    %p = affine.apply affine_map<(d0)[s0] -> ((d0 * 3 - s0) floordiv 4 + s0 mod 3 - s0 ceildiv 2)>(%i)[%v]
    %q = affine.min affine_map<(d0, d1) -> (d0, d1 + 1, 2)>(%p, %i)
    %t = affine.max affine_map<()[s0] -> (s0, -3)>()[%q]
    %d:2 = affine.delinearize_index %i into (2, 3) : index, index
    %l = affine.linearize_index [%d#1, %d#0] by (3, 2) : index
    %s = arith.addi %t, %l : index
    %r = arith.index_cast %s : index to i32
    linalg.yield %r : i32
  }
  return %0 : tensor<?xi32>
}
