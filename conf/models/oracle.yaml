# @package models.oracle
_target_: riskbench.models.oracle.Oracle
