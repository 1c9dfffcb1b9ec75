/* Added to musl: the one compiler builtin that it calls (in cpowl) and that a Rust static library
 * does not bring. It multiplies (a + bi) by (c + di) as C11 G.5.1 asks: a product with an infinite
 * factor is infinite, even where the plain formula gives NaN for both parts. */

#include "complex_impl.h"

/* Reduces a part of a factor to what decides the direction of an infinite product. */
static long double direction(long double part, int factor_is_infinite)
{
	if (factor_is_infinite)
		return copysignl(isinf(part) ? 1 : 0, part);
	return isnan(part) ? copysignl(0, part) : part;
}

long double complex __mulxc3(long double a, long double b, long double c, long double d)
{
	long double ac = a * c, bd = b * d, ad = a * d, bc = b * c;
	long double real = ac - bd, imaginary = ad + bc;
	if (!isnan(real) || !isnan(imaginary))
		return CMPLXL(real, imaginary);

	int left = isinf(a) || isinf(b), right = isinf(c) || isinf(d);
	if (!left && !right && !isinf(ac) && !isinf(bd) && !isinf(ad) && !isinf(bc))
		return CMPLXL(real, imaginary);
	a = direction(a, left);
	b = direction(b, left);
	c = direction(c, right);
	d = direction(d, right);
	return CMPLXL(INFINITY * (a * c - b * d), INFINITY * (a * d + b * c));
}
