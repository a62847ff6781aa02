"""`memtui capacity`: find how many memories each store holds."""
