def bounds(s,c): return s.value-2*s.error,s.value+2*s.error
